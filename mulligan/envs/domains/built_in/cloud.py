"""Cloud: instances, images, addresses and the traffic that reaches them."""

import random

from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.built_in._shapes import choices, every, items, latest, lookup, remover
from mulligan.envs.domains.built_in._tables import add_items, fill, fill_groups, fill_options, use_up
from mulligan.envs.domains.built_in._values import ROWS, ids, numbers, positive, words
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State, Value
from mulligan.envs.domains.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    apps, regions = words(rng, "web api auth cart queue search admin"), words(rng, "tokyo paris ohio sydney oslo lima")
    images, releases = ids(rng, "M", 2 * ROWS), [f"v{number}" for number in rng.sample(range(2, 10), ROWS)]
    running = {"server": ids(rng, "S"), "image": images[:ROWS], "running": [""] * ROWS, "balancer": ids(rng, "B")}
    fill(db, "apps", app=apps, **running, pipeline=ids(rng, "P"), peak=numbers(rng), memory=[4] * ROWS)
    fill(db, "images", image=images, release=[*[""] * ROWS, *releases])
    fill_options(db, rng, "zones", "Z", regions)
    fill(db, "addresses", region=regions * 2, ip=[f"10.0.0.{n}" for n in numbers(rng, 2 * ROWS)], free=[1] * 2 * ROWS)
    fill_groups(db, rng, "nodes", "N", regions)
    db.tables(instances="instance image zone", bindings="binding server ip", targets="balancer node", reboots="node")
    db.tables(alarms="alarm server percent", routes="route balancer instance")
    return {"app": apps[0], "region": regions[0], "release": releases[0], "percent": rng.randrange(60, 100, 5)}


get_image = lookup(
    "get_image(app) -> image", "apps", "Find an app's latest image.", says="the latest image of {app}", max_age=300
)
get_pipeline = lookup("get_pipeline(app) -> pipeline", "apps", "Find an app's build pipeline.")
get_artifact = lookup("get_artifact(pipeline) -> image", "apps", "Find a pipeline's latest image.")
get_release = lookup(
    "get_release(release) -> image", "images", "Find a release's image.", says="the image of {release}", echo=True
)
get_server = lookup("get_server(app) -> server", "apps", "Find an app's server.", says="the server of {app}", echo=True)
search_inventory = lookup("search_inventory(app) -> server", "apps", "Find a server in the inventory.", echo=True)
get_balancer = lookup(
    "get_balancer(app) -> balancer", "apps", "Find an app's load balancer.", says="the balancer of {app}"
)
get_peak = lookup(
    "get_peak(app) -> memory",
    "apps.peak",
    "Find an app's peak memory.",
    says="the peak memory of {app}",
    unit=("GiB", "MiB", 1024),
)
list_zones = choices(
    "list_zones(region) -> zone", "zones", "List a region's zones.", says="a zone of {region}", choose="capacity"
)


@tool("ip", says="a free address of {region}")
def pick_address(db: State, region: str) -> Value:
    """Find a free address."""
    return db.read("addresses", "ip", region=region, free=1)


list_nodes = items(
    "list_nodes(region) -> nodes", "nodes", "List a region's nodes.", says="the nodes of {region}", counted=True
)


def _exhaust(db: State, zone: str) -> None:
    use_up(db, "zones", zone)


@tool("instance", says="launch {image} in {zone}", writes="once", key=True, race=_exhaust)
def launch_instance(db: State, image: str, zone: str) -> str:
    """Start an instance."""
    if not db.read("zones", "left", item=zone):
        raise Refusal(f"zone {zone} has no capacity left")
    return db.create("instances", "I", image=db.read("images", "image", image=image), zone=zone)


@tool("rollout", says="deploy {image} to {server}", writes="overwrite")
def deploy_image(db: State, server: str, image: str) -> str:
    """Run an image on a server."""
    db.require("images", image=image)
    return db.update("apps", {"server": server}, running=image)


@tool("change", says="resize {server} to {memory}", writes="overwrite")
def set_memory(db: State, server: str, memory: int) -> str:
    """Set a server's memory."""
    return db.update("apps", {"server": server}, memory=positive("memory", memory))


def _lease(db: State, ip: str) -> None:
    db.update("addresses", {"ip": ip}, free=0)


find_binding = latest("find_binding(server) -> binding", "bindings", "Show a server's address binding.")


@tool("binding", says="bind {ip} to {server}", writes="once", probe=find_binding, race=_lease)
def bind_address(db: State, server: str, ip: str) -> str:
    """Give a server an address."""
    if not db.read("addresses", "free", ip=ip):
        raise Refusal(f"ip {ip} is taken")
    return db.create("bindings", "D", server=db.read("apps", "server", server=server), ip=ip)


delete_alarms = remover("delete_alarms(server) -> deleted", "alarms", "Remove a server's alarms.")


@tool("alarm", says="create an alarm at {percent!s} percent on {server}", writes="once", inverse=delete_alarms)
def create_alarm(db: State, server: str, percent: int) -> str:
    """Alert on CPU load."""
    db.require("apps", server=server)
    return db.create("alarms", "A", server=server, percent=positive("percent", percent))


@tool("route", says="point {balancer} at {instance}", writes="once")
def shift_traffic(db: State, balancer: str, instance: str) -> str:
    """Send a share of traffic to an instance."""
    db.require("apps", balancer=balancer)
    return db.create("routes", "T", balancer=balancer, instance=db.read("instances", "instance", instance=instance))


find_targets = every("find_targets(balancer) -> registered", "targets.node", "Show a balancer's nodes.")


@tool("registered", says="register {nodes} with {balancer}", writes="once", each="nodes", probe=find_targets)
def register_nodes(db: State, balancer: str, nodes: list[str]) -> list[str]:
    """Add each node to a balancer."""
    db.require("apps", balancer=balancer)
    return add_items(db, "targets", balancer, nodes, among="nodes")


@tool("rebooted", says="reboot {nodes}", writes="once", each="nodes")
def reboot_nodes(db: State, nodes: list[str]) -> list[str]:
    """Reboot each node."""
    for node in nodes:
        db.add("reboots", db.read("nodes", "item", item=node))
    return nodes


_IMAGE = (get_image, [get_pipeline, get_artifact])
_SERVER = (get_server, search_inventory)

DOMAIN = Domain(
    "cloud",
    populate,
    [
        Workflow(
            "scale_out",
            "train",
            [_IMAGE, list_zones, launch_instance],
            "Launch the latest image of app {app} in a zone of region {region}.",
            "App {app} needs an instance in region {region}. Launch its latest image.",
        ),
        Workflow(
            "roll_back",
            "train",
            [_SERVER, get_release, deploy_image],
            "Deploy release {release} to the server of app {app}.",
            "App {app} is broken. Roll its server back to release {release}.",
        ),
        Workflow(
            "right_size",
            "train",
            [get_server, get_peak, set_memory],
            "Set the server of app {app} to its peak memory.",
            "App {app} keeps running out of memory. Resize its server to the peak.",
        ),
        Workflow(
            "expose_server",
            "train",
            [get_server, pick_address, bind_address],
            "Bind a free address of region {region} to the server of app {app}.",
            "App {app} must be reachable in region {region}. Give its server an address.",
        ),
        Workflow(
            "add_region",
            "train",
            [list_nodes, get_balancer, register_nodes],
            "Register the nodes of region {region} with the balancer of app {app}.",
            "App {app} now serves from region {region}. Add those nodes to its balancer.",
        ),
        Workflow(
            "canary",
            "train",
            [_IMAGE, list_zones, get_balancer, launch_instance, shift_traffic],
            "Launch the latest image of app {app} in region {region}, then shift its balancer's traffic to it.",
            "Start a canary of app {app} in region {region}: launch the latest image, then send it traffic.",
        ),
        Workflow(
            "patch_and_watch",
            "train",
            [list_nodes, _SERVER, reboot_nodes, create_alarm],
            "Reboot the nodes of region {region}, and set an alarm at {percent} percent on the server of app {app}.",
            "Region {region} is patched. Reboot its nodes, and alarm on the server of app {app} at {percent} percent.",
        ),
        Workflow(
            "ship_latest",
            "validation",
            [get_server, _IMAGE, deploy_image],
            "Deploy the latest image of app {app} to its server.",
            "App {app} has a new build. Put its latest image on its server.",
        ),
        Workflow(
            "pin_and_watch",
            "validation",
            [_SERVER, get_release, deploy_image, create_alarm],
            "Deploy release {release} to the server of app {app}, and create an alarm on it at {percent} percent.",
            "Pin the server of app {app} to release {release}, with an alarm at {percent} percent.",
        ),
        Workflow(
            "reproduce_release",
            "test",
            [get_release, list_zones, launch_instance],
            "Launch release {release} in a zone of region {region}.",
            "A bug shows only in release {release}. Launch that image in region {region}.",
        ),
        Workflow(
            "go_live",
            "test",
            [_SERVER, _IMAGE, pick_address, deploy_image, bind_address],
            "Deploy the latest image of app {app} to its server, and bind it a free address of region {region}.",
            "App {app} goes live in region {region}. Its server needs the latest image and an address.",
        ),
    ],
)

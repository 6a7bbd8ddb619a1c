"""Git: branches, pull requests, tags and releases. This domain is held out for testing."""

import random

from mulligan.core.records import Json
from mulligan.engine.user_code import Refusal
from mulligan.envs.domains.built_in._shapes import every, items, latest, lookup, remover
from mulligan.envs.domains.built_in._tables import add_items, fill, fill_groups
from mulligan.envs.domains.built_in._values import ROWS, ids, numbers, people, positive, words
from mulligan.envs.domains.declaring import tool
from mulligan.envs.domains.state import State
from mulligan.envs.domains.workflows import Domain, Workflow


def populate(db: State, rng: random.Random) -> Json:
    branches, features = words(rng, "main stable develop next lts"), words(rng, "login search cache export theme sync")
    paths, names = words(rng, "src docs tests infra web core"), people(rng)
    shas = [f"{number:x}" for number in rng.sample(range(0xA000, 0x10000), 3 * ROWS)]
    fill(
        db, "branches", branch=branches, head=shas[:ROWS], next=shas[ROWS:-ROWS], ref=ids(rng, "ref"), limit=[5] * ROWS
    )
    fill(db, "pulls", feature=features, pull=ids(rng, "PR"), commit=shas[-ROWS:], minutes=numbers(rng))
    fill(db, "owners", path=paths, reviewer=[f"@{name.lower()}" for name in names])
    fill_groups(db, rng, "fixes", "c", features)
    fill_groups(db, rng, "builds", "A", branches)
    db.tables(merges="merge pull head", tags="tag head version", reviews="review pull reviewer", picks="branch fix")
    db.tables(releases="release tag", assets="release asset", reverts="revert sha head", runs="run sha")
    version = f"v{rng.randrange(1, 6)}.{rng.randrange(10)}"
    return {"branch": branches[0], "feature": features[0], "path": paths[0], "version": version}


get_head = lookup(
    "get_head(branch) -> head", "branches", "Find a branch's head.", says="the head of {branch}", max_age=60
)
get_ref = lookup("get_ref(branch) -> ref", "branches", "Find a branch's remote ref.")
rev_parse = lookup("rev_parse(ref) -> head", "branches", "Find a ref's head.")
get_pull = lookup(
    "get_pull(feature) -> pull",
    "pulls",
    "Find a feature's pull request.",
    says="the pull request of {feature}",
    echo=True,
)
search_pulls = lookup("search_pulls(feature) -> pull", "pulls", "Find a pull request in the index.", echo=True)
get_commit = lookup(
    "get_commit(feature) -> commit", "pulls", "Find a feature's commit.", says="the commit of {feature}"
)
get_codeowner = lookup(
    "get_codeowner(path) -> reviewer", "owners", "Find who owns a path.", says="the code owner of {path}"
)
get_build = lookup(
    "get_build(feature) -> duration",
    "pulls.minutes",
    "Time a feature's build.",
    says="the build time of {feature}",
    unit=("minutes", "seconds", 60),
)
list_fixes = items(
    "list_fixes(feature) -> fixes",
    "fixes",
    "List a feature's fix commits.",
    says="the fixes of {feature}",
    counted=True,
)
list_assets = items(
    "list_assets(branch) -> assets",
    "builds",
    "List a branch's build assets.",
    says="the build assets of {branch}",
    counted=True,
)


def _current(db: State, head: str) -> str:
    if not db.column("branches", "head", head=head):
        raise Refusal(f"conflict: {head} is not the head of a branch")
    return head


def _push_first(db: State, head: str) -> None:
    db.update("branches", {"head": head}, head=db.read("branches", "next", head=head))


find_merge = latest("find_merge(pull) -> merge", "merges", "Show a pull request's merge.")


@tool("merge", says="merge {pull} onto {head}", writes="once", probe=find_merge, race=_push_first)
def merge_pull(db: State, pull: str, head: str) -> str:
    """Merge onto a head."""
    return db.create("merges", "M", pull=db.read("pulls", "pull", pull=pull), head=_current(db, head))


@tool("revert", says="revert {commit} on {head}", writes="once", key=True, race=_push_first)
def revert_commit(db: State, commit: str, head: str) -> str:
    """Push a revert onto a head."""
    return db.create("reverts", "V", sha=db.read("pulls", "commit", commit=commit), head=_current(db, head))


delete_tag = remover("delete_tag(version) -> deleted", "tags", "Delete a version's tag.")


@tool("tag", says="tag {head} as {version}", writes="once", inverse=delete_tag)
def create_tag(db: State, head: str, version: str) -> str:
    """Tag a head."""
    return db.create("tags", "T", head=_current(db, head), version=version)


@tool("release", says="publish a release of {tag}", writes="once", key=True)
def create_release(db: State, tag: str) -> str:
    """Publish a release."""
    return db.create("releases", "L", tag=db.read("tags", "tag", tag=tag))


find_assets = every("find_assets(release) -> attached", "assets.asset", "Show a release's assets.")


@tool("attached", says="attach {assets} to {release}", writes="once", each="assets", probe=find_assets)
def upload_assets(db: State, release: str, assets: list[str]) -> list[str]:
    """Attach each asset."""
    db.require("releases", release=release)
    return add_items(db, "assets", release, assets, among="builds")


@tool("review", says="ask {reviewer} to review {pull}", writes="once")
def request_review(db: State, pull: str, reviewer: str) -> str:
    """Ask for a review."""
    db.require("owners", reviewer=reviewer)
    return db.create("reviews", "W", pull=db.read("pulls", "pull", pull=pull), reviewer=reviewer)


abort_pick = remover("abort_pick(branch) -> aborted", "picks", "Drop picked commits.")


@tool("picked", says="cherry-pick {fixes} onto {branch}", writes="once", each="fixes", inverse=abort_pick)
def cherry_pick(db: State, branch: str, fixes: list[str]) -> list[str]:
    """Copy each commit to a branch."""
    db.require("branches", branch=branch)
    return add_items(db, "picks", branch, fixes, among="fixes")


@tool("revision", says="limit builds on {branch} to {duration}", writes="overwrite")
def set_budget(db: State, branch: str, duration: int) -> str:
    """Limit a branch's build time."""
    return db.update("branches", {"branch": branch}, limit=positive("duration", duration))


@tool("run", says="run the checks on {commit}", writes="once")
def run_checks(db: State, commit: str) -> str:
    """Start a CI run."""
    return db.create("runs", "J", sha=db.read("pulls", "commit", commit=commit))


_HEAD = (get_head, [get_ref, rev_parse])
_PULL = (get_pull, search_pulls)

DOMAIN = Domain(
    "git",
    populate,
    [
        Workflow(
            "land_feature",
            "test",
            [_PULL, _HEAD, merge_pull],
            "Merge the pull request of feature {feature} onto the head of branch {branch}.",
            "Feature {feature} is approved. Merge its pull request into branch {branch}.",
        ),
        Workflow(
            "ask_code_owner",
            "test",
            [_PULL, get_codeowner, request_review],
            "Ask the code owner of path {path} to review the pull request of feature {feature}.",
            "Feature {feature} touches path {path}. Request a review from its code owner.",
        ),
        Workflow(
            "revert_feature",
            "test",
            [get_commit, _HEAD, revert_commit],
            "Revert the commit of feature {feature} on the head of branch {branch}.",
            "Feature {feature} broke branch {branch}. Revert its commit.",
        ),
        Workflow(
            "tag_and_publish",
            "test",
            [get_head, create_tag, create_release],
            "Tag the head of branch {branch} as version {version}, then publish a release of the tag.",
            "Branch {branch} is ready as version {version}. Tag it and publish the release.",
        ),
        Workflow(
            "backport",
            "test",
            [list_fixes, get_build, cherry_pick, set_budget],
            "Cherry-pick the fixes of feature {feature} onto branch {branch}, and make its build time the limit.",
            "Branch {branch} needs the fixes of feature {feature}, and that feature's build time as its budget.",
        ),
        Workflow(
            "ship_with_assets",
            "test",
            [_HEAD, list_assets, create_tag, create_release, upload_assets],
            "Tag the head of branch {branch} as version {version}, publish a release, and attach the branch's assets.",
            "Ship branch {branch} as version {version}: a tag, its release, and the build assets on that.",
        ),
        Workflow(
            "ready_for_review",
            "test",
            [get_pull, get_commit, get_codeowner, run_checks, request_review],
            "Run the checks on the commit of feature {feature}, and ask the owner of path {path} to review it.",
            "Feature {feature} is ready. Start its checks, and request a review from the code owner of path {path}.",
        ),
    ],
)

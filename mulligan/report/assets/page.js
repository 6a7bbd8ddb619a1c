"use strict";
// Whatever comes from the data enters the page as a text node, and so never as markup.
const data = JSON.parse(document.getElementById("page-data").textContent);
const PAGE = 100;
const view = { group: null, matches: [], first: 0, request: 0 };
const $ = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function offer(select, labels, chosen) {
  select.replaceChildren(...labels.map((label, index) => new Option(label, index, false, label === chosen)));
}

function drawHeatMap() {
  const split = $("split").selectedOptions[0].text;
  const groups = data.groups[split];
  const measure = $("measure").selectedIndex;
  const share = data.measures[measure][1];
  const most = share ? 1 : Math.max(...groups.flatMap((group) => group.cells.map((cells) => cells[measure][0] ?? 0)));
  const rows = groups.map((group) => {
    const cells = group.cells.map((figures) => {
      const [value, number, interval, n] = figures[measure];
      const cell = make("td", "heat", make("b", "", number), " ", make("small", "", interval));
      cell.style.setProperty("--heat", (value ?? 0) / (most || 1));
      cell.title = `n = ${n ?? 0}`;
      return cell;
    });
    const size = make("td", "number", group.trials.length.toLocaleString("en"));
    const row = make("tr", "", make("td", "", make("button", "", group.label)), size, ...cells);
    row.onclick = () => {
      view.group = { name: `${split}: ${group.label}`, trials: group.trials };
      findTrials();
      $("episodes").scrollIntoView();
    };
    return row;
  });
  const names = data.policies.map((policy) => make("th", "heat", policy.name));
  const head = make("tr", "", make("th", "", split), make("th", "number", "trials"), ...names);
  $("heat-map").replaceChildren(make("thead", "", head), make("tbody", "", ...rows));
}

const sides = () => ["left", "right"].map((side) => data.policies[$(side).selectedIndex]);

function findTrials() {
  const [left, right] = sides();
  const words = $("find").value.toLowerCase().split(/\s+/);
  const outcome = $("outcome").value;
  view.matches = (view.group?.trials ?? [...data.trials.keys()]).filter((trial) => {
    const text = data.trials[trial].join(" ").toLowerCase();
    return words.every((word) => text.includes(word)) && ["", `${left.passed[trial]}${right.passed[trial]}`].includes(outcome);
  });
  $("group").hidden = !view.group;
  $("group").textContent = `${view.group?.name} ×`;
  listTrials(0);
}

function listTrials(first) {
  const kept = $("trials").value;
  const listed = view.matches.slice(first, first + PAGE);
  view.first = first;
  $("trials").replaceChildren(
    ...listed.map((trial) => {
      const [, workflow, faults] = data.trials[trial];
      const marks = sides().map((policy) => (policy.passed[trial] ? "pass" : "FAIL"));
      return new Option(`${marks.join(" | ")} · ${workflow} · ${faults}`, trial, false, String(trial) === kept);
    }),
  );
  $("trials").selectedIndex = Math.max(0, $("trials").selectedIndex);
  const total = view.matches.length.toLocaleString("en");
  $("count").textContent = listed.length ? `${first + 1} to ${first + listed.length} of ${total}` : "No trial matches.";
  $("earlier").disabled = first === 0;
  $("later").disabled = first + PAGE >= view.matches.length;
  showTrial();
}

async function unpack(policy, trial) {
  const place = policy.places[trial];
  const bytes = Uint8Array.from(atob(policy.packs[Math.floor(place / data.pack)]), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return (await new Response(stream).json())[place % data.pack];
}

function drawRound(round, index) {
  const calls = round.calls.map(([name, args, status, result]) =>
    make("div", status === "ok" ? "call" : "call bad", make("p", "", make("b", "", name), ` ${args}`), make("p", "", result)),
  );
  const head = [
    make("b", "", `Round ${index + 1}`),
    round.by && make("span", "tag", round.by),
    calls.length > 1 && make("span", "tag", `${calls.length} in parallel`),
    ...round.faults.map((fault) => make("span", "tag unsure fault", fault)),
  ];
  const effects = round.effects.map(([tool, kind, undone, times]) => {
    const what = `${kind === "wanted" ? "wrote" : kind}: ${tool}`;
    return make("span", `tag effect ${kind}`, what, times > 1 && ` (${times} items)`, undone && ", later undone");
  });
  return make(
    "div",
    round.by ? "round given" : "round",
    make("div", "tags", ...head),
    round.reasoning && make("details", "", make("summary", "", "Reasoning"), make("p", "", round.reasoning)),
    round.text && make("p", "said", round.text),
    round.problem && make("span", "tag bad", `Nothing was run: ${round.problem}`),
    calls.length > 0 && make("div", "calls", ...calls),
    make("div", "tags", ...effects),
    round.user && make("p", "said", make("b", "", "User: "), round.user),
  );
}

function drawEpisode(name, episode) {
  const mark = make("span", `tag ${episode.passed ? "good" : "bad"}`, episode.passed ? "passed" : "failed");
  const facts = [`It ${episode.summary}.`, ...episode.events, episode.trap && `Trap in the drill: ${episode.trap}`];
  return make(
    "article",
    "",
    make("h3", "", name, " ", mark),
    ...episode.rounds.map(drawRound),
    ...facts.filter(Boolean).map((fact) => make("div", "note", fact)),
  );
}

async function showTrial() {
  const request = ++view.request;
  const trial = $("trials").value;
  const policies = trial === "" ? [] : sides();
  const found = await Promise.all(policies.map((policy) => unpack(policy, trial)));
  if (request !== view.request) return; // another trial was chosen meanwhile
  const which = $("twin").checked ? "twin" : "faulted";
  $("sides").replaceChildren(...found.map((one, side) => drawEpisode(policies[side].name, one[which])));
  $("task").replaceChildren(
    ...found.slice(0, 1).flatMap(({ opening, tools }) => [
      opening.length > 1 &&
        make(
          "details",
          "",
          make("summary", "", "Earlier in the conversation"),
          ...opening.slice(0, -1).map(([role, text]) => make("p", "", make("b", "", `${role}: `), text)),
        ),
      make("p", "", make("b", "", opening.at(-1)[1]), " ", make("small", "", data.trials[trial][0])),
      make("details", "", make("summary", "", "Tools"), ...tools.map(([name, says]) => make("p", "", `${name}: ${says}`))),
    ]).filter(Boolean),
  );
}

const names = data.policies.map((policy) => policy.name);
offer($("measure"), data.measures.map(([label]) => label));
offer($("split"), Object.keys(data.groups), "fault");
offer($("left"), names, data.sides[0]);
offer($("right"), names, data.sides[1]);
$("measure").onchange = $("split").onchange = drawHeatMap;
$("left").onchange = $("right").onchange = $("outcome").onchange = $("find").oninput = findTrials;
$("trials").onchange = $("twin").onchange = showTrial;
$("earlier").onclick = () => listTrials(view.first - PAGE);
$("later").onclick = () => listTrials(view.first + PAGE);
$("group").onclick = () => {
  view.group = null;
  findTrials();
};
drawHeatMap();
findTrials();

// The viewer lists the cases that the view asks for, and shows one of them for two policies side by side.
const PAGE = 100;
const MARKS = { 1: "pass", 0: "FAIL", "?": "not judged", "-": "not played" };
const NO_FILTER = { by: "", outcome: "", find: "", group: "", note: "" };

// Sets of trials are numbered anew in each report, so a link finds its set by the policy that it names.
function chosenSet(drawing) {
  const holds = ([name, { policies }]) => name.startsWith("trials") && policies.some((one) => one.name === view().get("right"));
  const holder = view().get("set")?.startsWith("trials") && [...sets].find(holds);
  drawing.shown.set = holder ? holder[0] : drawing.pick("set", "the cases", [...sets.keys()]);
  fill("set", [...sets].map(([name, { title }]) => [name, title]), drawing.shown.set);
  return sets.get(drawing.shown.set);
}

// Returns two different policies, or the only one that the set has.
function chosenSides(drawing, set) {
  const names = set.policies.map((policy) => policy.name);
  const [first, last] = set.sides;
  const right = drawing.offer("right", "the policy", names.map((name) => [name]), view().get("left") === last ? first : last);
  const other = right === first ? last : first;
  if (drawing.pick("left", "the policy", names, other) === right) drawing.shown.left = names.length > 1 ? other : "";
  fill("left", names.map((name) => [name]), drawing.shown.left);
  $("left").parentElement.hidden = names.length === 1;
  return [drawing.shown.left, right].filter(Boolean).map((name) => set.policies[names.indexOf(name)]);
}

// Says which episodes of a case are shown, and how each policy did in them.
function chosenEpisodes(drawing, set, sides, key) {
  const views = Object.entries(set.views).map(([name, { label }]) => [name, label]);
  const { episodes, about } = set.views[drawing.offer("episode", "the episode", views, set.measures[key]?.episode)];
  $("episode").parentElement.hidden = views.length === 1;
  $("episode-about").textContent = about;
  const titlesOf = (one) => (episodes.length > 1 && set.measures[key]?.paired ? countedFor(sides, key, one) : episodes);
  const markOf = (policy, one) => [..."0?1-"].find((mark) => titlesOf(one).some((title) => policy.passed[title][one] === mark)) ?? "-";
  return { titlesOf, marksOf: (one) => sides.map((policy) => markOf(policy, one)).join("") };
}

// A paired figure counts an episode only if it qualifies under both policies.
function countedFor(sides, key, one) {
  return Object.keys(sides[0].marks[key]).filter((title) => sides.every((policy) => policy.marks[key][title][one] !== "-"));
}

// Keeps the cases that count for a figure, with those that speak against the right-hand policy first.
function behindFigure(set, sides, key, cases) {
  $("behind").textContent = "";
  if (!key) return cases;
  const { label, better, share, about, paired, episode } = set.measures[key];
  const policy = sides.at(-1);
  const marks = paired ? policy.marks[key][episode] : policy.marks[key];
  const counting = cases.filter((one) => (paired ? countedFor(sides, key, one).length : marks[one] !== "-"));
  const stands = (one) => share && marks[one] !== (better > 0 ? "1" : "0");
  const first = counting.filter(stands);
  const episodes = paired && !marks ? `${several(counting.flatMap((one) => countedFor(sides, key, one)).length, "episode")} of ` : "";
  const order = first.length ? ` The list starts with the ${counted(first.length)} ${better ? `that went badly for ${policy.name}` : "in which that happened"}.` : "";
  $("behind").textContent = `For ${policy.name}, "${label}" is taken over ${episodes}${several(counting.length, set.unit)}.${order} ${about}`;
  return [...first, ...counting.filter((one) => !stands(one))];
}

function inGroup(drawing, set, policy) {
  const [, split, label] = /^(.*?):(.*)$/s.exec(view().get("group")) ?? [];
  const group = set.groups[split]?.[label];
  const note = policy.notes && view().get("note");
  if (view().get("group") && !group) drawing.lacks(`the group "${view().get("group")}"`);
  drawing.shown.group = group && view().get("group");
  Object.assign($("group"), { hidden: !(group || note), textContent: `Only "${note || `${split}: ${label}`}" ×` });
  return (group?.cases[set.policies.indexOf(policy)] ?? [...set.cases.keys()]).filter((one) => !note || policy.notes[one] === note);
}

async function holdingWords(set, sides, titlesOf, cases) {
  const words = wordsIn("find");
  if (!words.length) return cases;
  $("count").textContent = "Searching…";
  const texts = await Promise.all(sides.map(textsOf));
  return cases.filter((one) => {
    const shown = sides.flatMap((policy, side) => titlesOf(one).map((title) => texts[side][policy.places[one]]?.[title] ?? ""));
    const own = [textOf(set.cases[one]).toLowerCase(), ...shown];
    return words.every((word) => own.some((text) => text.includes(word)));
  });
}

// Each outcome names its policies, and says how many of the cases have it.
function withOutcome(drawing, sides, marksOf, cases) {
  const [left, right] = sides.map((policy) => policy.name);
  const kinds = right
    ? [["01", `only ${right} passes`], ["10", `only ${left} passes`], ["00", "both fail"], ["11", "both pass"]]
    : [["0", "it fails"], ["1", "it passes"]];
  const marks = cases.map(marksOf);
  const having = (kind) => cases.filter((_, at) => !kind || marks[at] === kind);
  const options = [["", "any"], ...kinds].map(([kind, label]) => [kind, `${label} (${counted(having(kind).length)})`]);
  return having(drawing.offer("outcome", "the outcome", options));
}

// A link opens its own case or none. After a change by hand, a case that has left the list gives way to the first.
function chosenCase(drawing, set, matches) {
  const id = view().get("case");
  const asked = set.cases.findIndex((one) => one.id === id);
  if (!id || (drawing.byHand && !matches.includes(asked))) return matches[0];
  if (asked < 0) drawing.lacks(`the ${set.unit} "${id}"`);
  return asked < 0 ? undefined : asked;
}

function drawList(set, sides, marksOf, matches, open) {
  const first = Math.floor(Math.max(0, matches.indexOf(open)) / PAGE) * PAGE;
  const listed = matches.slice(first, first + PAGE);
  const line = (one) => `${[...marksOf(one)].map((mark) => MARKS[mark]).join(" | ")} · ${set.cases[one].label}`;
  fill("case", listed.map((one) => [set.cases[one].id, line(one)]), set.cases[open]?.id);
  $("list-about").textContent = `Each line starts with the outcome for ${sides.map((policy) => policy.name).join(" | ")}.`;
  $("count").textContent = listed.length ? `${counted(first + 1)} to ${counted(first + listed.length)} of ${counted(matches.length)}` : `No ${set.unit} matches these filters.`;
  $("unfilter").hidden = listed.length > 0;
  for (const [id, to] of [["earlier", first - PAGE], ["later", first + PAGE]]) {
    const turn = () => change("episodes", { case: set.cases[matches[to]].id });
    Object.assign($(id), { hidden: matches.length <= PAGE, disabled: matches[to] === undefined, onclick: turn });
  }
}

// Where the view has several episodes, each is `titled`.
function drawCase(sides, titles, found, titled) {
  const shown = (title) => found.map((one) => ({ ...one, ...one?.episodes[title] })).findLast((one) => one.opening) ?? {};
  $("task").replaceChildren(...drawOpening(shown(titles[0])));
  const parts = titles.flatMap((title, at) => {
    const episodes = found.map((one) => one?.episodes[title]);
    const opening = at && !alike(shown(title).opening, shown(titles[0]).opening) ? drawOpening(shown(title)) : [];
    const heading = titled && make("div", "part", make("h4", "", title), ...opening);
    return [heading, ...sides.map((policy, side) => drawEpisode(policy.name, episodes[side], sharedRounds(episodes)))];
  });
  $("sides").replaceChildren(...parts.filter(Boolean));
}

async function drawCases(drawing) {
  const set = chosenSet(drawing);
  const sides = chosenSides(drawing, set);
  const figures = [["", "no figure: list them all"], ...Object.entries(set.measures).map(([one, { label }]) => [one, label])];
  const key = drawing.offer("by", "the figure", figures);
  const { titlesOf, marksOf } = chosenEpisodes(drawing, set, sides, key);
  const counting = behindFigure(set, sides, key, inGroup(drawing, set, sides.at(-1)));
  const holding = await holdingWords(set, sides, titlesOf, counting.filter((one) => /[^-]/.test(marksOf(one))));
  if (drawing.outdated()) return;
  const matches = withOutcome(drawing, sides, marksOf, holding);
  const open = chosenCase(drawing, set, matches);
  drawList(set, sides, marksOf, matches, open);
  drawing.shown.case = set.cases[open]?.id;
  const address = drawing.finish();
  const places = sides.map((policy) => policy.places[open] ?? null);
  const found = await Promise.all(places.map((place, side) => (place === null ? null : packed(sides[side], place))));
  if (drawing.outdated()) return;
  Object.assign($("case-link"), { hidden: open === undefined, href: address, textContent: `Link to ${drawing.shown.case}` });
  $("unlisted").hidden = open === undefined || matches.includes(open);
  const { episodes } = set.views[drawing.shown.episode];
  drawCase(sides, open === undefined ? [] : matches.includes(open) ? titlesOf(open) : episodes, found, episodes.length > 1);
}

// Rounds, what led up to them, and a whole episode with its verdict.
function drawRound(round, number) {
  const calls = round.calls.map(([name, args, status, result]) =>
    make("div", status === "ok" ? "call" : "call bad", make("p", "", make("b", "", name), ` ${args}`), result && make("p", "", result)),
  );
  const head = [
    number && make("b", "", `Round ${number}`),
    round.by && make("span", "tag", round.by),
    calls.length > 1 && make("span", "tag", `${calls.length} in parallel`),
    ...(round.faults ?? []).map((fault) => make("span", "tag unsure fault", fault)),
  ];
  const effects = (round.effects ?? []).map(([tool, kind, undone, times]) => {
    const what = `${{ wanted: "wrote", unwanted: "wrong write" }[kind] ?? kind}: ${tool}`;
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

// All before the user's last message is folded away.
function drawOpening({ opening = [], omitted = 0, tools }) {
  const first = Math.max(0, opening.findLastIndex((round) => round.user));
  const earlier = [omitted && make("p", "note", `${counted(omitted)} messages before these are not shown.`), ...opening.slice(0, first).map((round) => drawRound(round))];
  return [
    earlier.some(Boolean) && make("details", "", make("summary", "", "Earlier in the conversation"), ...earlier),
    tools && make("details", "", make("summary", "", "Tools"), ...tools.map(([name, says]) => make("p", "", `${name}: ${says}`))),
    ...opening.slice(first).map((round) => drawRound(round)),
  ].filter(Boolean);
}

// Of a list, only the items that the other side lacks are marked.
function drawValue(value, other, differs) {
  if (!differs) return [JSON.stringify(value)];
  if (!(Array.isArray(value) && Array.isArray(other))) return [make("mark", "", JSON.stringify(value))];
  const theirs = other.map((item) => JSON.stringify(item));
  const items = value.map((item) => JSON.stringify(item)).map((item) => (theirs.includes(item) ? item : make("mark", "", item)));
  return ["[", ...items.flatMap((item, at) => [at ? ", " : "", item]), "]"];
}

function drawWrites(writes) {
  const side = (write, own, other) => {
    if (!own) return make("td", "note", "none");
    const pairs = Object.entries(own).flatMap(([name, value], at) => [at ? ", " : "", `${name}=`, ...drawValue(value, other?.[name], write.differing.includes(name))]);
    return make("td", "code", make("b", "", write.tool), "(", ...pairs, ")");
  };
  const rows = writes.map((write) => {
    const tone = { right: "good", undone: "" }[write.verdict] ?? "bad";
    return make("tr", "", side(write, write.wanted, write.made), side(write, write.made, write.wanted), make("td", "", make("span", `tag ${tone}`, write.verdict)));
  });
  const head = make("tr", "", ...["Wanted", "Made", ""].map((name) => make("th", "", name)));
  return make("table", "writes", make("thead", "", head), make("tbody", "", ...rows));
}

function drawEpisode(name, episode) {
  if (!episode) return make("article", "", make("h3", "", name), make("p", "note", "It did not play this."));
  const [tone, word] = { true: ["good", "passed"], false: ["bad", "failed"], null: ["unsure", "not judged"] }[episode.passed];
  let number = 0;
  return make(
    "article",
    "",
    make("h3", "", name, " ", make("span", `tag ${tone}`, word)),
    episode.why.length > 0 && make("div", `why ${tone}`, ...episode.why.map((reason) => make("p", "", reason))),
    episode.writes?.length > 0 && drawWrites(episode.writes),
    ...episode.rounds.map((round) => drawRound(round, (round.text !== undefined || round.calls.length > 0) && ++number)),
    episode.wanted && make("div", "wanted-turn", make("p", "note", `${episode.wanted[0]}:`), drawRound({ ...episode.wanted[1], by: "not its own" })),
    ...episode.notes.filter(Boolean).map((fact) => make("div", "note", fact)),
  );
}

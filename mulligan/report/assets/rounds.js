// This file draws rounds, what led up to them, and a whole episode with its verdict.
const PLAYED_BY = {
  planted: ["planted mistake", "Mulligan put this wrong turn into the history, as if the policy had taken it."],
  given: ["played by the reference", "The reference solver played this round before the policy took over."],
};
const LONGEST_LOOP = 4; // rounds
const alike = (a, b) => JSON.stringify(a) === JSON.stringify(b);

function drawRound(round, number) {
  const calls = round.calls.map(([name, args, status, result]) =>
    make("div", status === "ok" ? "call" : "call bad", make("p", "", make("b", "", name), ` ${args}`), result && make("p", "", result)),
  );
  const head = [
    number && make("b", "", `Round ${number}`),
    round.by && make("span", "tag", term(...PLAYED_BY[round.by])),
    calls.length > 1 && make("span", "tag", `${calls.length} in parallel`),
    ...(round.faults ?? []).map((fault) => make("span", "tag unsure fault", term(fault, meaningOf(`fault: ${/(\w+) on /.exec(fault)?.[1]}`)))),
  ];
  const effects = (round.effects ?? []).map(([tool, kind, undone, times]) => {
    const what = `${{ wanted: "wrote", unwanted: "wrong write", duplicate: "duplicate write" }[kind]}: ${tool}`;
    return make("span", `tag effect ${kind}`, what, times > 1 && ` (${times} items)`, undone && ", later undone");
  });
  return make(
    "div",
    round.by ? "round given" : "round",
    make("div", "tags", ...head),
    round.reasoning && make("details", "", make("summary", "", "Reasoning"), make("p", "", round.reasoning)),
    round.text && make("p", "said", round.text),
    round.problem && make("p", "problem", `Mulligan could not read this turn, and sent the agent an error: ${round.problem}.`),
    calls.length > 0 && make("div", "calls", ...calls),
    make("div", "tags", ...effects),
    round.user && make("p", "said", make("b", "", `${round.speaker}: `), round.user),
  );
}

// Returns how many rounds from `at` on repeat those just before them, and the length of that loop.
function loopAt(rounds, at) {
  for (let period = 1; period <= Math.min(at, LONGEST_LOOP); period++) {
    let length = 0;
    while (at + length < rounds.length && alike(rounds[at + length], rounds[at + length - period])) length++;
    if (length >= period) return { length, period };
  }
  return { length: 0 };
}

// Returns how many rounds both policies start with alike, up to the first error. The last round is always left open.
function sharedRounds([left, right]) {
  if (!(left && right)) return 0;
  const eventful = (round) => round.faults?.length || round.problem || round.calls.some(([, , status]) => status !== "ok");
  const last = Math.min(left.rounds.length, right.rounds.length) - 1;
  const shared = left.rounds.findIndex((round, at) => at >= last || eventful(round) || !alike(round, right.rounds[at]));
  return shared > 1 ? shared : 0;
}

// The `shared` first rounds are folded away, and so are rounds that only repeat earlier ones.
function drawRounds(rounds, shared) {
  let number = 0;
  const numbers = rounds.map((round) => round.text !== undefined && ++number);
  const drawn = rounds.map((round, at) => drawRound(round, numbers[at]));
  const named = (at, length) => {
    const own = numbers.slice(at, at + length).filter(Boolean);
    return own.length > 1 ? `rounds ${own[0]} to ${own.at(-1)}` : own.length ? `round ${own[0]}` : "the message";
  };
  const fold = (at, length, says) => make("details", "folded", make("summary", "", says), ...drawn.slice(at, at + length));
  const parts = shared ? [fold(0, shared, `Both policies played ${named(0, shared)} alike`)] : [];
  for (let at = shared; at < rounds.length; ) {
    const { length, period } = loopAt(rounds, at);
    parts.push(length ? fold(at, length, `It repeats ${named(at - period, period)} exactly in ${named(at, length)}`) : drawn[at]);
    at += length || 1;
  }
  return parts;
}

// All before the user's last message is folded away.
function drawOpening({ opening = [], omitted = 0, tools }) {
  const first = Math.max(0, opening.findLastIndex((round) => round.speaker === "User"));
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
  const head = make("tr", "", ...["Write that was wanted", "Write that was made", ""].map((name) => make("th", "", name)));
  return make("table", "writes", make("thead", "", head), make("tbody", "", ...rows));
}

function drawEpisode(name, episode, shared) {
  if (!episode) return make("article", "", make("h3", "", name), make("p", "note", "This policy did not play this episode."));
  const [tone, word] = { true: ["good", "passed"], false: ["bad", "failed"], null: ["unsure", "not judged"] }[episode.passed];
  return make(
    "article",
    "",
    make("h3", "", term(name), " ", make("span", `tag ${tone}`, word)),
    episode.why.length > 0 && make("div", `why ${tone}`, ...episode.why.map((reason) => make("p", "", reason))),
    episode.writes?.length > 0 && drawWrites(episode.writes),
    ...drawRounds(episode.rounds, shared),
    episode.wanted && make("div", "wanted-turn", make("p", "note", `${episode.wanted[0]}:`), drawRound(episode.wanted[1])),
    ...episode.notes.filter(Boolean).map((fact) => make("div", "note", fact)),
  );
}

// The sample of the data shows a decision's candidates side by side, with the pair first.
const KINDS = new Map([
  ["a pair", ["decisions that gave a DPO pair", (one) => one.pair]],
  ["a row", ["decisions that gave an SFT row", (one) => one.row]],
  ["no row", ["decisions that gave no SFT row", (one) => !one.row]],
]);

function drawCandidate(one) {
  const fates = [
    one.side && make("span", `tag side ${one.side === "chosen" ? "good" : "bad"}`, one.side),
    !one.noRow && make("span", "tag good", "SFT row"),
    !one.side && one.noRow && make("span", "tag", "left out"),
  ];
  const items = one.items.map(([item, score, reason]) => make("tr", "", make("td", "", item), make("td", "number", String(+score.toFixed(2))), make("td", "", reason)));
  const scores = make("details", "", make("summary", "", one.scored), make("table", "items", make("tbody", "", ...items)));
  scores.open = Boolean(one.side);
  return make(
    "article",
    "",
    make("h3", "tags", make("span", "", one.source), ...fates),
    one.from && make("p", "note source", one.from),
    drawRound(one.round),
    make("p", "execution", one.execution),
    one.noRow && make("p", "note", one.noRow),
    one.noPair && make("p", "note", one.noPair),
    scores,
  );
}

async function drawDecisions(drawing) {
  const { decisions } = data.sample;
  const reasons = [...new Set([...decisions.flatMap((one) => one.reasons), view().get("with")])].filter((one) => one && !KINDS.has(one)).sort();
  const kinds = [["", "all decisions"], ...[...KINDS].map(([one, [label]]) => [one, label]), ...reasons.map((one) => [one, `a candidate was left out: ${one}`])];
  const kind = drawing.offer("with", "the filter", kinds);
  const words = wordsIn("holding");
  const texts = words.length ? await textsOf(data.sample) : [];
  if (drawing.outdated()) return;
  const ofKind = KINDS.get(kind)?.[1] ?? ((one) => !kind || one.reasons.includes(kind));
  const fits = (one, at) => ofKind(one) && words.every((word) => `${one.id} ${one.label.toLowerCase()} ${texts[at].candidates}`.includes(word));
  const listed = decisions.filter(fits).sort((a, b) => b.pair - a.pair);
  const asked = view().get("decision");
  const known = (drawing.byHand ? listed : decisions).some((one) => one.id === asked);
  if (asked && !known) drawing.lacks(`the decision "${asked}"`);
  const id = (drawing.shown.decision = known ? asked : drawing.lacking.length ? undefined : listed[0]?.id);
  const gave = (one) => [one.row && "row", one.pair && "pair"].filter(Boolean).join(" and ") || "unused";
  fill("decision", listed.map((one) => [one.id, `${gave(one)} · ${one.label}`]), id);
  $("decision-count").textContent = listed.length ? `The list has ${several(listed.length, "decision")}.` : "No decision in the sample matches.";
  Object.assign($("decision-link"), { hidden: !id, href: drawing.finish(), textContent: `Link to ${id}` });
  const shown = id ? await packed(data.sample, decisions.findIndex((one) => one.id === id)) : { candidates: [] };
  if (drawing.outdated()) return;
  $("before").replaceChildren(...drawOpening(shown));
  $("candidates").replaceChildren(...shown.candidates.map(drawCandidate));
}

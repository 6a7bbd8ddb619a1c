// The sample of the data: a decision's candidates side by side, with the pair first.
const KINDS = { "a pair": (one) => one.pair, "a row": (one) => one.row, "no row": (one) => !one.row };

function drawCandidate(one) {
  const fates = [
    one.side && make("span", `tag side ${one.side === "chosen" ? "good" : "bad"}`, one.side),
    !one.noRow && make("span", "tag good", "SFT row"),
    !one.side && one.noRow && make("span", "tag", "left out"),
  ];
  const items = one.items.map(([item, score, reason]) => make("tr", "", make("td", "", item), make("td", "number", String(+score.toFixed(2))), make("td", "", reason)));
  const total = one.error ? `Not scored: ${one.error}` : one.total === null ? "No item applies" : `Score ${one.total.toFixed(2)}`;
  const scores = make("details", "", make("summary", "", `${total} (${one.judge})`), make("table", "items", make("tbody", "", ...items)));
  scores.open = Boolean(one.side);
  return make(
    "article",
    "",
    make("h3", "tags", one.source, ...fates),
    drawRound(one.round),
    make("p", "execution", one.execution),
    one.noRow && make("p", "note", `No row: ${one.noRow}.`),
    one.noPair && make("p", "note", `In no pair: ${one.noPair}.`),
    scores,
  );
}

async function drawDecisions(outdated) {
  const { decisions } = data.sample;
  const reasons = [...new Set([...decisions.flatMap((one) => one.reasons), view().get("with")])].filter((one) => one && !KINDS[one]).sort();
  const kind = offer("with", [["", "anything"], ...Object.keys(KINDS).map((one) => [one]), ...reasons.map((one) => [one, `left out: ${one}`])]);
  const words = wordsIn("holding");
  const texts = words.length ? await textsOf(data.sample) : [];
  if (outdated()) return;
  const fits = (one, at) => (!kind || (KINDS[kind]?.(one) ?? one.reasons.includes(kind))) && words.every((word) => `${one.label.toLowerCase()} ${texts[at]}`.includes(word));
  const listed = decisions.filter(fits).sort((a, b) => b.pair - a.pair);
  const id = offer("decision", listed.map((one) => [one.id, `${one.pair ? "pair" : one.row ? "row" : "nothing"} · ${one.label}`]));
  $("decision-count").textContent = listed.length ? `${counted(listed.length)} shown` : "None of the sample matches.";
  const shown = id ? await packed(data.sample, decisions.findIndex((one) => one.id === id)) : { candidates: [] };
  if (outdated()) return;
  $("before").replaceChildren(...drawOpening(shown));
  $("candidates").replaceChildren(...shown.candidates.map(drawCandidate));
}

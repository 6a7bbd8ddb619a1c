// This file ties the controls to the view, and the view to the page.
let drawings = 0;

// `changed` is the section whose control the reader has just used, if any.
async function draw(changed) {
  const own = ++drawings;
  const drawing = (section) => new Drawing(section, section === changed, () => own !== drawings);
  if ($("heat")) drawHeatMap(drawing("heat"));
  await Promise.all([$("episodes") && drawCases(drawing("episodes")), $("decision") && drawDecisions(drawing("decisions"))]);
}

async function arrive() {
  await draw();
  const heading = $(view().get("at"))?.querySelector("h1, h2, h3");
  heading?.focus({ preventScroll: true });
  heading?.scrollIntoView();
}

// Choosing the policy that is on the other side swaps the two, and the outcome keeps its meaning.
function withOtherSide(own, other) {
  if ($(own).value !== $(other).shown) return { [other]: $(other).shown };
  return { [other]: $(own).shown, outcome: [...$("outcome").shown].reverse().join("") };
}

// Each control gives what else of the view changes with it.
const alone = () => ({});
const CONTROLS = {
  heat: { measure: alone, split: alone },
  episodes: {
    set: () => ({ ...NO_FILTER, left: "", right: "", case: "", episode: "" }),
    by: () => ({ case: "", episode: "" }),
    left: () => withOtherSide("left", "right"),
    right: () => withOtherSide("right", "left"),
    ...Object.fromEntries(["outcome", "find", "case", "episode"].map((id) => [id, alone])),
  },
  decisions: { with: alone, holding: alone, decision: alone },
};
for (const [at, controls] of Object.entries(CONTROLS)) {
  for (const [id, others] of Object.entries(controls).filter(([id]) => $(id))) {
    $(id).oninput = () => change(at, { ...others(), [id]: $(id).value }, $(id).matches("input, .list"));
  }
}
$("group")?.addEventListener("click", () => change("episodes", { group: "", note: "" }));
$("unfilter")?.addEventListener("click", () => change("episodes", NO_FILTER));
for (const anchor of document.querySelectorAll("nav a")) {
  anchor.onclick = (event) => {
    event.preventDefault();
    history.pushState(null, "", addressWith({ at: anchor.hash.slice(1) }));
    arrive();
  };
}
addEventListener("popstate", arrive);
addEventListener("pageshow", arrive);

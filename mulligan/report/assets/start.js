// Ties the controls to the view, and the view to the page.
let drawings = 0;

async function draw() {
  const own = ++drawings;
  const outdated = () => own !== drawings;
  if ($("heat")) drawHeatMap();
  await Promise.all([$("episodes") && drawCases(outdated), $("decision") && drawDecisions(outdated)]);
}

async function arrive() {
  await draw();
  const heading = $(view().get("at"))?.querySelector("h1, h2, h3");
  heading?.focus({ preventScroll: true });
  heading?.scrollIntoView();
}

// For each control, what else of the view it starts afresh.
const CONTROLS = {
  heat: { measure: {}, split: {} },
  episodes: {
    set: { left: "", right: "", by: "", group: "", note: "", case: "", episode: "" },
    by: { case: "", episode: "" },
    ...Object.fromEntries(["left", "right", "outcome", "find", "case", "episode"].map((id) => [id, {}])),
  },
  decisions: { with: {}, holding: {}, decision: {} },
};
for (const [at, controls] of Object.entries(CONTROLS)) {
  for (const [id, afresh] of Object.entries(controls).filter(([id]) => $(id))) {
    $(id).oninput = () => change({ at, ...afresh, [id]: $(id).value }, $(id).matches("input, .list"));
  }
}
$("group")?.addEventListener("click", () => change({ group: "", note: "" }));
for (const anchor of document.querySelectorAll("nav a")) {
  anchor.onclick = (event) => {
    event.preventDefault();
    history.pushState(null, "", addressWith({ at: anchor.hash.slice(1) }));
    arrive();
  };
}
addEventListener("popstate", arrive);
addEventListener("pageshow", arrive);

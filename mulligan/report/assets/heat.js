// The heat map shows one measure of the first set of trials, for each group and policy.
function drawHeatMap(drawing) {
  const set = sets.get("trials");
  const keys = Object.keys(set.measures).filter((one) => !set.measures[one].paired);
  const key = drawing.offer("measure", "the measure", keys.map((one) => [one, set.measures[one].label]));
  const split = drawing.offer("split", "the grouping", Object.keys(set.groups).map((one) => [one, data.splits[one][0]]));
  const groups = Object.entries(set.groups[split]).map(([label, group]) => ({ label, cells: group.cells.map((own) => own[keys.indexOf(key)]) }));
  const columns = [[data.splits[split][0], (group) => group.label], ...set.policies.map((policy, at) => [policy.name, (group) => group.cells[at][0]])];
  const sortKeys = ["", ...set.policies.map((policy) => policy.name)];
  const sorted = sortKeys.indexOf(drawing.pick("sort", "the policy", sortKeys));
  const sign = view().get("down") ? -1 : 1;
  groups.sort((a, b) => {
    const [x, y] = [a, b].map(columns[sorted][1]);
    return (x === null) - (y === null) || sign * ((x > y) - (x < y));
  });
  const most = set.measures[key].share ? 1 : Math.max(...groups.flatMap((group) => group.cells.map(([value]) => value ?? 0)));
  const rows = groups.map(({ label, cells }) => {
    const cases = { ...NO_FILTER, at: "episodes", set: "trials", group: `${split}:${label}`, left: "", case: "", episode: "" };
    const figures = cells.map(([value, number, interval, n], at) => {
      const shown = value === null ? make("b", "", number) : link({ ...cases, by: key, right: set.policies[at].name }, make("b", "", number));
      const cell = make("td", "heat", shown, " ", make("small", "", interval), make("small", "size", n ? ` n = ${counted(n)}` : ""));
      cell.style.setProperty("--heat", (value ?? 0) / (most || 1));
      return cell;
    });
    return make("tr", "", make("td", "group", make("span", "", label), make("small", "", meaningOf(`${split}: ${label}`))), ...figures);
  });
  const focused = [...$("heat-map").querySelectorAll("th button")].indexOf(document.activeElement);
  const headings = columns.map(([name], at) => {
    const button = make("button", "", name);
    button.onclick = () => change("heat", { sort: sortKeys[at], down: at === sorted && sign > 0 ? "1" : "" });
    const heading = make("th", at ? "heat" : "", button);
    if (at === sorted) heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    return heading;
  });
  $("heat-map").replaceChildren(make("thead", "", make("tr", "", ...headings)), make("tbody", "", ...rows));
  headings[focused]?.firstChild.focus();
  $("heat-about").textContent = `${set.measures[key].about} ${data.splits[split][1]}`;
  drawing.finish();
}

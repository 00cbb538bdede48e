// The operator's page. It renders the list benchmark's tables, omitting extrapolations beyond the observed period.
import { createElement, fetchJson, getElement, populateNode, sendRequest } from "./common.js";

const REFRESH_INTERVAL_MS = 15000;
const REQUEST_TIMEOUT_SECONDS = 600;
const COLOURS = ["#2b8ccf", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#8a7be0", "#999933"];
const NO_RECOMMENDER = "(own)";
const INVALID_TOKEN_MESSAGE = "That is not the operator's token.";

let token = sessionStorage.getItem("operator");
let timeoutId, report;

const createSvgElement = (tag, attributes, ...children) => populateNode(document.createElementNS(getElement("chart").namespaceURI, tag), attributes, children);
const formatPercent = (fraction) => (fraction === null ? "–" : `${(100 * fraction).toFixed(1)}%`);
const formatDecimal = (value) => (value === null ? "–" : value.toFixed(2));
const formatRatio = (count, total) => `${count.toLocaleString()} of ${total.toLocaleString()}`;
const getRecommenderLabel = (name) => (name === NO_RECOMMENDER ? "shoppers' own items" : name);
const renderInterval = (value, low, high) => [formatPercent(value), createElement("small", {}, low === null ? "" : `${formatPercent(low)} to ${formatPercent(high)}`)];

function renderTable(id, rows, columns) {
  const createCells = (row) => Object.values(columns).map((formatCell) => createElement("td", {}, ...[formatCell(row)].flat()));
  getElement(id).closest("section").hidden = !rows.length;
  getElement(id).replaceChildren(
    createElement("thead", {}, createElement("tr", {}, ...["Recommender", ...Object.keys(columns)].map((title) => createElement("th", { scope: "col" }, title)))),
    createElement("tbody", {}, ...rows.map((row) => createElement("tr", {}, createElement("th", { scope: "row" }, getRecommenderLabel(row.recommender)), ...createCells(row)))),
  );
}

function renderCurves() {
  const followUpDays = new Map(report.counts.map((row) => [row.recommender, row.days_followed]));
  const curves = report.curves.filter((row) => row.recommender !== NO_RECOMMENDER && row.km_deleted !== null && row.days <= followUpDays.get(row.recommender));
  const lastDay = Math.max(0, ...curves.map((row) => row.days));
  getElement("deletion-curves").hidden = !lastDay;
  if (!lastDay) return;
  const tickStep = [1, 2, 5, 10, 15, 30].find((step) => lastDay / step <= 6);
  const ticks = Array.from({ length: 1 + lastDay / tickStep }, (_, index) => index * tickStep);
  const chart = getElement("chart");
  const width = chart.clientWidth;
  const height = 280;
  const scaleX = (days) => 40 + (days / lastDay) * (width - 50);
  const scaleY = (fraction) => 10 + (1 - fraction) * (height - 50);
  const formatPoints = (rows, key) => rows.filter((row) => row[key] !== null).map((row) => `${scaleX(row.days)},${scaleY(row[key])}`);
  chart.setAttribute("height", height);
  chart.replaceChildren(
    ...[0, 0.25, 0.5, 0.75, 1].flatMap((fraction) => [
      createSvgElement("line", { class: "grid", x1: scaleX(0), x2: scaleX(lastDay), y1: scaleY(fraction), y2: scaleY(fraction) }),
      createSvgElement("text", { x: scaleX(0) - 6, y: scaleY(fraction) + 4, "text-anchor": "end" }, `${100 * fraction}%`),
    ]),
    ...ticks.map((day) => createSvgElement("text", { x: scaleX(day), y: scaleY(0) + 18, "text-anchor": "middle" }, day)),
    createSvgElement("text", { x: scaleX(lastDay / 2), y: height - 6, "text-anchor": "middle" }, "Days since it went on the list"),
  );
  getElement("legend").replaceChildren();
  [...new Set(curves.map((row) => row.recommender))].forEach((name, index) => {
    const rows = curves.filter((row) => row.recommender === name);
    const colour = COLOURS[index % COLOURS.length];
    const lineStyle = { fill: "none", stroke: colour, "stroke-width": 2 };
    chart.append(
      createSvgElement("polygon", { points: [...formatPoints(rows, "km_low"), ...formatPoints(rows, "km_high").reverse()].join(" "), fill: colour, opacity: 0.18 }),
      createSvgElement("polyline", { points: formatPoints(rows, "km_deleted").join(" "), ...lineStyle }),
      createSvgElement("polyline", { points: formatPoints(rows, "p_deleted").join(" "), ...lineStyle, "stroke-dasharray": "5 4" }),
    );
    const swatch = createElement("span", { class: "swatch" });
    swatch.style.background = colour;
    getElement("legend").append(createElement("li", {}, swatch, name));
  });
}

function renderReport(appInfo) {
  setSignedIn(true);
  Object.assign(getElement("demo"), { textContent: appInfo.demo, hidden: !appInfo.demo });
  getElement("verdict").textContent = report.verdict;
  getElement("needs").textContent = report.needs?.sentence ?? "";
  getElement("totals").textContent = `Events: ${report.events.toLocaleString()}. Lists: ${report.lists.toLocaleString()}. `
    + `Recommenders: ${appInfo.recommenders.join(", ")}.${appInfo.iterative ? " The iterative policy is on; only its random share is compared." : ""}`;
  getElement("notes").replaceChildren(...report.notes.map((note) => createElement("li", {}, note)));
  renderTable("counts", report.counts, {
    Lists: (row) => row.users.toLocaleString(),
    Deleted: (row) => formatRatio(row.deleted, row.trajectories),
    Bought: (row) => formatRatio(row.bought, row.trajectories),
  });
  renderCurves();
  renderTable("offers", report.offers.filter((row) => row.offers), {
    Offers: (row) => row.offers.toLocaleString(),
    Accepted: (row) => renderInterval(row.acceptance, row.low, row.high),
  });
  const summary = report.summary.filter((row) => row.caution !== "beyond data");
  renderTable("summary", summary.toSorted((a, b) => a.days - b.days), {
    Days: (row) => row.days,
    "Deleted, counted": (row) => renderInterval(row.km_deleted, row.km_low, row.km_high),
    "Deleted, by the chain": (row) => renderInterval(row.p_deleted, row.low, row.high),
    "Bought at least once": (row) => formatPercent(row.p_bought),
    "Purchases per offer": (row) => formatDecimal(row.purchases_per_offer),
    Items: (row) => row.trajectories.toLocaleString(),
    ...(summary.some((row) => row.caution) && { Caution: (row) => row.caution }),
  });
}

function setSignedIn(isSignedIn) {
  getElement("sign-in").hidden = isSignedIn;
  for (const id of ["report", "export", "sign-out"]) getElement(id).hidden = !isSignedIn;
}

/** Delete the token, remove the report's data from the DOM, and show `message`. */
function signOut(message) {
  clearTimeout(timeoutId);
  token = report = null;
  sessionStorage.removeItem("operator");
  for (const id of ["demo", "verdict", "needs", "totals", "counts", "legend", "chart", "offers", "summary", "notes"]) getElement(id).replaceChildren();
  setSignedIn(false);
  getElement("message").textContent = message;
  getElement("token").focus();
}

async function refreshReport() {
  clearTimeout(timeoutId);
  const requestToken = token; // responses are ignored if `token` changes meanwhile
  try {
    if (!report || !document.hidden) {
      const appInfo = await fetchJson(requestToken, "GET", "about");
      if (requestToken !== token) return;
      if (!report) getElement("message").textContent = "Working out the benchmark…";
      const response = await fetchJson(requestToken, "GET", "admin/benchmark", undefined, REQUEST_TIMEOUT_SECONDS);
      if (requestToken !== token) return;
      report = response;
      sessionStorage.setItem("operator", token);
      getElement("message").textContent = "";
      renderReport(appInfo);
    }
  } catch (error) {
    if (requestToken !== token) return;
    if (error.status === 401) return signOut(INVALID_TOKEN_MESSAGE);
    getElement("message").textContent = error.status ? error.message : "No connection. Trying again.";
  }
  clearTimeout(timeoutId);
  timeoutId = setTimeout(refreshReport, REFRESH_INTERVAL_MS);
}

async function exportLog() {
  getElement("message").textContent = "Exporting…";
  try {
    const logBlob = await (await sendRequest(token, "GET", "admin/export", undefined, REQUEST_TIMEOUT_SECONDS)).blob();
    if (!token) return;
    createElement("a", { href: URL.createObjectURL(logBlob), download: "log.csv" }).click();
    getElement("message").textContent = "";
  } catch (error) {
    if (error.status === 401) signOut(INVALID_TOKEN_MESSAGE);
    else getElement("message").textContent = `The export failed. ${error.status ? error.message : "No connection."}`;
  }
}

document.querySelector("form").addEventListener("submit", (event) => {
  event.preventDefault();
  token = getElement("token").value.trim();
  getElement("token").value = "";
  refreshReport();
});
getElement("export").addEventListener("click", exportLog);
getElement("sign-out").addEventListener("click", () => signOut("Signed out."));
addEventListener("resize", () => report && renderCurves());
if (token) refreshReport();

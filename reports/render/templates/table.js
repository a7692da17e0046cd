// A table that sorts and filters. Only one page of rows is ever in the document, and text goes in only as text.
const PAGE_ROWS = 50;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const figure = (value) => (value >= 100 ? Math.round(value).toLocaleString("en") : `${+value.toPrecision(3)}`);
const percent = (share) => `${Math.round(100 * share)}%`;
const duration = (us) => (us >= 1e6 ? `${figure(us / 1e6)} s` : us >= 1e3 ? `${figure(us / 1e3)} ms` : `${figure(us)} µs`);
const statusChip = (status) => element("span", { className: `chip ${status}` }, `${marks[status] ?? ""} ${status}`);
const isBlank = (value) => value === null || value === "";

async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

// Each word must be somewhere in the text; a * stands for anything.
function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).map((word) => word.split("*"));
  return (text) => words.every((pieces) => {
    let from = 0;
    return pieces.every((piece) => {
      const at = text.indexOf(piece, from);
      from = at + piece.length;
      return at >= 0;
    });
  });
}

// `choices` names the columns that get a menu. Resolves to the data, and a function that sets those menus.
async function browse(name, choices, columns) {
  const root = document.getElementById(`${name}-table`);
  if (!root) return null;
  const data = await unpack(root.querySelector("script").textContent);
  const all = data.case.map((_, row) => row);
  const shown = Object.keys(columns).filter((key) => !data[key].every(isBlank));
  const texts = Object.values(data).filter((column) => typeof column[0] === "string");
  const search = root.querySelector("input");
  const [previous, next] = root.querySelectorAll(".pager button");
  let ordered = all, rows = all, first = 0, searchable;

  const menus = choices.map((key) => {
    const options = [...new Set(data[key])].sort().map((value) => new Option(value, value));
    const label = columns[key]?.label ?? "Operator";
    return element("select", { name: key, ariaLabel: label, onchange: filter }, new Option(`${label}: all`, ""), ...options);
  });

  function turnTo(row) {
    first = row;
    const cell = (key, i) => {
      const { style = "", show = String } = columns[key];
      return element("td", { className: style }, isBlank(data[key][i]) ? "" : show(data[key][i]));
    };
    const page = rows.slice(first, first + PAGE_ROWS);
    root.querySelector("tbody").replaceChildren(...page.map((i) => element("tr", {}, ...shown.map((key) => cell(key, i)))));
    root.querySelector("output").textContent = rows.length
      ? `${figure(first + 1)} to ${figure(first + page.length)} of ${figure(rows.length)}`
      : "Nothing matches";
    previous.disabled = !first;
    next.disabled = first + PAGE_ROWS >= rows.length;
  }

  function filter() {
    rows = ordered;
    for (const { name, value } of menus) if (value) rows = rows.filter((i) => data[name][i] === value);
    if (search.value) {
      searchable ??= all.map((i) => texts.map((column) => column[i]).join(" ").toLowerCase());
      const matches = matcher(search.value);
      rows = rows.filter((i) => matches(searchable[i]));
    }
    turnTo(0);
  }

  function sort(key, heading) {
    const values = data[key];
    const descending = heading.ariaSort ? heading.ariaSort === "ascending" : columns[key].style === "n";
    for (const other of heading.parentNode.children) other.ariaSort = null;
    heading.ariaSort = descending ? "descending" : "ascending";
    const order = (a, b) => (descending ? -1 : 1) * ((a > b) - (a < b));
    ordered = [...all].sort((i, j) => isBlank(values[i]) - isBlank(values[j]) || order(values[i], values[j]));
    filter();
  }

  root.querySelector("thead tr").append(...shown.map((key) => {
    const heading = element("th", { className: columns[key].style === "n" ? "n" : "" });
    heading.append(element("button", { name: key, onclick: () => sort(key, heading) }, columns[key].label));
    return heading;
  }));
  search.after(...menus);
  search.oninput = filter;
  previous.onclick = () => turnTo(first - PAGE_ROWS);
  next.onclick = () => turnTo(first + PAGE_ROWS);
  filter();

  function choose(values) {
    search.value = "";
    for (const menu of menus) menu.value = values[menu.name] ?? "";
    filter();
  }
  return { data, choose };
}

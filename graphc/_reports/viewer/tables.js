// The tables under the charts.

// So that conv2 comes before conv10.
const compareText = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Rows that sort by any column and can be filtered by name. A column has a `title`, the `key` of
 * a record to sort by, and what to `show` of it. Those with `isName` are searched.
 */
class Table {
  constructor(id, columns, records, onChoose = null) {
    Object.assign(this, { columns, table: byId(id), query: "" });
    this.rows = records.map((record) => ({ record, row: this.makeRow(record, onChoose) }));
    this.headings = columns.map((column) => {
      const button = element("button", { onclick: () => this.sortBy(column) }, column.title);
      return element("th", { className: column.isNumber ? "number" : "" }, button);
    });
    this.table.createTHead().append(element("tr", {}, ...this.headings));
    this.table.closest("section").hidden = false;
    this.body = this.table.createTBody();
    this.sortBy(columns.includes(SIZE_COLUMN) ? SIZE_COLUMN : columns[0]);
  }

  makeRow(record, onChoose) {
    const cell = ({ isNumber, show }) =>
      element("td", { className: isNumber ? "number" : "" }, ...[show(record)].flat());
    const link = onChoose ? { className: "link", onclick: () => onChoose(record) } : {};
    return element("tr", link, ...this.columns.map(cell));
  }

  /** Numbers start with the largest, and a second click reverses. */
  sortBy(column) {
    const heading = this.headings[this.columns.indexOf(column)];
    const before = heading.getAttribute("aria-sort");
    const descends = before ? before === "ascending" : column.isNumber;
    for (const other of this.headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descends ? "descending" : "ascending");
    const compare = column.isNumber ? (a, b) => a - b : compareText;
    const sign = descends ? -1 : 1;
    this.rows.sort((a, b) => sign * compare(column.key(a.record), column.key(b.record)));
    this.filter(this.query);
  }

  filter(query) {
    this.query = query;
    const names = this.columns.filter((column) => column.isName);
    const shown = this.rows.filter(({ record }) =>
      names.some((column) => isMatch(column.key(record), query)),
    );
    fill(this.body, shown.map(({ row }) => row));
    this.table.hidden = shown.length === 0;
    const total = this.rows.length.toLocaleString("en");
    const count = query ? `${shown.length.toLocaleString("en")} of ${total}` : total;
    const note = this.table.closest("section").querySelector(".note");
    note.textContent = this.rows.length ? count : "none";
  }
}

function isMatch(name, query) {
  return name.toLowerCase().includes(query.toLowerCase());
}

function nameColumn(title, key) {
  return { title, key, show: (record) => layerName(key(record)), isName: true };
}

function textColumn(title, key) {
  return { title, key, show: key };
}

function numberColumn(title, key, show = (record) => `${key(record)}`) {
  return { title, key, show, isNumber: true };
}

function bytesColumn(title, key) {
  return numberColumn(title, key, (record) => formatBytes(key(record)));
}

const SIZE_COLUMN = bytesColumn("Bytes", (record) => record.size_bytes);

function makeTables(plan, onChoose) {
  const tensorColumns = [
    nameColumn("Layer", (tensor) => tensor.layer),
    { ...textColumn("Role", ({ role }) => role), show: ({ role }) => [swatch(role), role] },
    textColumn("Shape", formatShape),
    SIZE_COLUMN,
    bytesColumn("Offset", (tensor) => tensor.offset_bytes),
    numberColumn("First step", (tensor) => tensor.start),
    numberColumn("Last step", (tensor) => tensor.end - 1),
    {
      ...textColumn("Last used by", (tensor) => plan.steps[tensor.end - 1].layer),
      show: (tensor) => layerName(plan.steps[tensor.end - 1].layer),
    },
  ];
  const copyColumns = [
    nameColumn("From", (copy) => copy.source),
    nameColumn("Into", (copy) => copy.destination),
    SIZE_COLUMN,
    numberColumn("Step", (copy) => copy.step),
    textColumn("Reason", (copy) => copy.reason),
  ];
  const live = plan.peak.tensors.map((number) => plan.tensors[number]);
  const recomputed = plan.tensors.filter((tensor) => tensor.role === "recomputed");
  const tables = [
    new Table("live", tensorColumns, live, onChoose),
    new Table("recomputed", tensorColumns, recomputed, onChoose),
    new Table("copies", copyColumns, plan.copies),
  ];
  if (plan.mixed_precision) {
    const columns = [...tensorColumns.slice(0, 4), textColumn("Reason", (x) => x.why_float32)];
    const kept = plan.tensors.filter((tensor) => tensor.why_float32);
    tables.push(new Table("float32", columns, kept, onChoose));
  }
  if (plan.fallbacks) {
    const columns = [
      nameColumn("Layer", (fallback) => fallback.layer),
      nameColumn("Operator", (fallback) => fallback.operator),
      textColumn("Reason", (fallback) => fallback.reason),
    ];
    tables.push(new Table("fallbacks", columns, plan.fallbacks));
  }
  return tables;
}

// The tables under the charts. Their rows are worked out in tables.py, as are the text's.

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

  /** Amounts start with the largest, and a second click reverses. */
  sortBy(column) {
    const heading = this.headings[this.columns.indexOf(column)];
    const before = heading.getAttribute("aria-sort");
    const descends = before ? before === "ascending" : column.isNumber && !column.isOrdinal;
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

const LAYER_COLUMN = nameColumn("Layer", (record) => record.layer);
const SHAPE_COLUMN = textColumn("Shape", formatShape);
const MAX_NAMES = 6; // in one cell

/** It is searched by all of its names. */
const LAYERS_COLUMN = {
  ...nameColumn("Layers", ({ layers }) => layers.join("\n")),
  show({ layers }) {
    const list = (names) => names.flatMap((name) => [", ", layerName(name)]).slice(1);
    if (layers.length <= MAX_NAMES) return list(layers);
    const count = ` (${formatCount(layers.length, "layer")})`;
    const ends = [...list([layers[0], "…", layers.at(-1)]), count];
    const onclick = (event) => event.stopPropagation(); // opening it is not choosing the row
    return element("details", {}, element("summary", { onclick }, ...ends), ...list(layers));
  },
};

function roleColumn(key) {
  const show = (record) => (key(record) ? [swatch(key(record)), key(record)] : "–");
  return { ...textColumn("Role", (record) => key(record) ?? ""), show };
}

function makeTilingTables(plan, chooseParts) {
  const { loops, splits, tables } = plan;
  const partsOf = (loop) => loops[loop].splits.flatMap((split) => splits[split].parts);
  const chooseLoops = (row) => {
    const steps = { start: loops[row.loops[0]].start, end: loops[row.loops.at(-1)].end };
    chooseParts({ parts: row.loops.flatMap(partsOf) }, steps);
  };
  const loopColumn = (key) => ({ ...numberColumn("Loop", key), isOrdinal: true });
  const unbroken = (row) => element("span", { className: "unbroken" }, row.how);
  const how = { ...textColumn("Split", (row) => row.how), show: unbroken };
  const ways = [
    { ...textColumn("Phase", (row) => `${row.loops[0]}`), show: (row) => row.phase }, // as they run
    how,
    bytesColumn("Largest tensor", (row) => row.size_bytes),
    LAYERS_COLUMN,
  ];
  const loopCount = numberColumn("Loops", (row) => row.loops.length);
  const splitColumns = [
    LAYER_COLUMN,
    roleColumn(({ parts }) => plan.tensors[parts[0]]?.role),
    SHAPE_COLUMN,
    SIZE_COLUMN,
    bytesColumn("Most at once", (split) => split.live_bytes),
    how,
    loopColumn((split) => split.loop),
  ];
  return [
    new Table("tiled", [...ways, loopCount], tables.tiled, chooseLoops),
    new Table("loops", [loopColumn((row) => row.loops[0]), ...ways], tables.loops, chooseLoops),
    new Table("splits", splitColumns, splits, chooseParts),
  ];
}

function makeTables(plan, onChoose) {
  const partsOf = (row) => wholesOf(row.parts.map((number) => plan.tensors[number])).flat();
  const chooseParts = (row, steps) => onChoose(partsOf(row), steps);
  const spanned = (row) => ({ ...boundsOf(partsOf(row)), ...row });
  const firstPart = (row) => plan.tensors[row.parts[0]];
  const lastReader = (row) => plan.steps[row.end - 1].layer;
  const offset = bytesColumn("Offset", (row) => firstPart(row).offset_bytes);
  const tensorColumns = [LAYER_COLUMN, roleColumn((row) => row.role), SHAPE_COLUMN, SIZE_COLUMN];
  const liveColumns = [
    ...tensorColumns,
    { ...offset, show: (row) => (row.is_split ? "in tiles" : offset.show(row)) },
    numberColumn("First step", (row) => row.start),
    numberColumn("Last step", (row) => row.end - 1),
    { ...textColumn("Last used by", lastReader), show: (row) => layerName(lastReader(row)) },
  ];
  const times = numberColumn("Times", (row) => row.times);
  const recomputedColumns = [LAYER_COLUMN, SHAPE_COLUMN, times, SIZE_COLUMN];
  const copyColumns = [
    nameColumn("From", (copy) => copy.source),
    nameColumn("Into", (copy) => copy.destination),
    SIZE_COLUMN,
    numberColumn(plan.loops ? "First step" : "Step", (copy) => copy.step),
    textColumn("Reason", (copy) => copy.reason),
  ];
  const { live, recomputed, copies, float32 } = plan.tables;
  const tables = [
    new Table("live", liveColumns, live.map(spanned), chooseParts),
    new Table("recomputed", recomputedColumns, recomputed, chooseParts),
    new Table("copies", copyColumns, copies),
  ];
  if (plan.loops) tables.push(...makeTilingTables(plan, chooseParts));
  if (plan.mixed_precision) {
    const reason = textColumn("Reason", (row) => firstPart(row).why_float32);
    tables.push(new Table("float32", [...tensorColumns, reason], float32, chooseParts));
  }
  if (plan.fallbacks) {
    const columns = [
      LAYER_COLUMN,
      nameColumn("Operator", (fallback) => fallback.operator),
      textColumn("Reason", (fallback) => fallback.reason),
    ];
    tables.push(new Table("fallbacks", columns, plan.fallbacks));
  }
  return tables;
}

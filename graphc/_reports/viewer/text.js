// Numbers as words, and words as elements. No script here parses markup, so a name is only text.

const UNITS = [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]];

function unitOf(bytes) {
  return UNITS.find(([, size]) => bytes >= size) ?? ["B", 1];
}

function formatBytes(bytes) {
  const [unit, size] = unitOf(bytes);
  return `${(bytes / size).toFixed({ GiB: 2, B: 0 }[unit] ?? 1)} ${unit}`;
}

function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

function formatShape({ shape }) {
  return shape ? shape.join(" × ") : "–";
}

/** People read both ends of a range as included, though `end` is not. */
function formatSteps({ start, end }) {
  return end - start === 1 ? `${start}` : `${start}–${end - 1}`;
}

function byId(id) {
  return document.getElementById(id);
}

/** Strings among the children become text nodes. */
function element(tag, { style, ...properties }, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.style, style);
  made.append(...children);
  return made;
}

function layerName(name) {
  return element("span", { className: "name" }, name);
}

function swatch(role) {
  return element("span", { className: "swatch", style: { background: `var(--${role})` } });
}

function definition(term, ...children) {
  return [element("dt", {}, term), element("dd", {}, ...children)];
}

/** In one fragment, since a long list would be too many arguments for one call. */
function fill(parent, children) {
  const fragment = document.createDocumentFragment();
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
}

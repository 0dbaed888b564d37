// Holds what the reader is looking at, and connects the parts.

class Viewer {
  constructor(plan) {
    this.plan = plan;
    this.viewport = new Viewport(plan);
    this.attention = { matches: null, hovered: null, hoveredStep: null, chosen: null };
    this.tables = makeTables(plan, (parts, steps) => this.choose(parts, steps));
    this.isDrawPending = false;
    showSummary(plan);
    showRoles(plan);
    this.listen();
    this.draw();
  }

  listen() {
    const [map, curve, search] = ["map", "curve", "search"].map(byId);
    map.addEventListener("pointermove", (event) => this.hoverOnMap(event));
    curve.addEventListener("pointermove", (event) => this.hoverOnCurve(event));
    map.addEventListener("dblclick", (event) => this.fitRegion(event));

    const onMove = () => this.stopHovering();
    for (const canvas of [map, curve]) {
      canvas.addEventListener("pointerleave", () => this.stopHovering());
      listenForPointer(canvas, this.viewport, { movesBytes: canvas === map, onMove });
    }
    listenForCommands(this.viewport, onMove);
    byId("reset").addEventListener("click", () => this.attend({ chosen: null }));

    search.addEventListener("input", () => this.search(search.value));
    search.addEventListener("keydown", ({ key }) => key === "Enter" && this.chooseNextMatch());

    new ResizeObserver(() => this.draw()).observe(map);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  draw() {
    this.isDrawPending = false;
    drawAxes(this.plan, this.viewport);
    drawMap(this.plan, this.viewport, this.attention);
    drawCurve(this.plan, this.viewport, this.attention);
  }

  /** Events come faster than frames, so all that arrive before the next share one drawing. */
  attend(changes) {
    Object.assign(this.attention, changes);
    if (!this.isDrawPending) requestAnimationFrame(() => this.draw());
    this.isDrawPending = true;
  }

  tensorUnder(event) {
    return tensorAt(this.plan, this.viewport, litTensors(this.attention), pointOf(event));
  }

  hoverOnMap(event) {
    const hovered = this.tensorUnder(event);
    if (hovered) showCard(describeTensor(this.plan, hovered), event);
    else hideCard();
    if (hovered !== this.attention.hovered) this.attend({ hovered });
  }

  hoverOnCurve(event) {
    const step = Math.floor(this.viewport.steps.valueAt(pointOf(event).across));
    const hoveredStep = clamp(step, 0, this.plan.steps.length - 1);
    showCard(describeStep(this.plan, hoveredStep), event);
    this.attend({ hoveredStep });
  }

  stopHovering() {
    hideCard();
    this.attend({ hovered: null, hoveredStep: null });
  }

  fitRegion(event) {
    const tensor = this.tensorUnder(event);
    if (tensor) this.viewport.fit(tensor.region);
    this.stopHovering();
  }

  search(query) {
    const matches = query ? this.plan.backToFront.filter((x) => isMatch(x.layer, query)) : null;
    const count = matches && formatCount(wholesOf(matches).length, "match", "matches");
    byId("matches").textContent = count ?? "";
    for (const table of this.tables) table.filter(query);
    this.attend({ matches, chosen: null });
  }

  /** A layer's own result comes before its statistics, its scratch and longer names. */
  chooseNextMatch() {
    const { matches, chosen } = this.attention;
    if (!matches?.length) return;
    const size = (tensor) => (tensor.split ?? tensor).size_bytes;
    const ranked = wholesOf(matches).sort(
      ([a], [b]) =>
        (a.role === "scratch") - (b.role === "scratch") ||
        compareText(a.layer, b.layer) ||
        size(b) - size(a),
    );
    this.choose(ranked[(ranked.indexOf(chosen) + 1) % ranked.length]);
  }

  /** Fits all their lifetimes, unless `steps` gives another `start` and `end`. */
  choose(parts, steps = {}) {
    if (!parts.length) return; // they all lie in bound arrays
    this.viewport.fit({ ...boundsOf(parts), ...steps });
    byId("map").scrollIntoView({ block: "nearest" });
    this.attend({ chosen: parts });
  }
}

new Viewer(readPlan(byId("plan").textContent));

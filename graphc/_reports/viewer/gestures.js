// Turns the wheel, drags and keys into moves of the viewport.

const ZOOM_STEP = 2;
const PAN_STEP = 0.2;

/** Where an event happened, as fractions of its canvas from the bottom left. */
function pointOf(event) {
  const { left, bottom, width, height } = event.currentTarget.getBoundingClientRect();
  return { across: (event.clientX - left) / width, up: (bottom - event.clientY) / height };
}

/** The curve has a scale of its own, so on it only the steps move. */
function listenForPointer(canvas, viewport, { movesBytes, onMove }) {
  const onWheel = (event) => {
    // With Shift, some browsers report the wheel as horizontal.
    const turn = event.deltaY || (event.shiftKey ? event.deltaX : 0);
    const isWhole = movesBytes ? viewport.isWhole : viewport.steps.isWhole;
    if (turn === 0 || (turn > 0 && isWhole)) return; // the page scrolls instead
    event.preventDefault();
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? turn : 30 * turn;
    const factor = ZOOM_STEP ** clamp(-pixels / 250, -1, 1);
    const { across, up } = pointOf(event);
    if (!event.altKey) viewport.steps.zoom(factor, across);
    if (movesBytes && !event.shiftKey) viewport.bytes.zoom(factor, up);
    onMove();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });

  let held = null;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    held = pointOf(event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!held) return;
    const point = pointOf(event);
    viewport.steps.pan(held.across - point.across);
    if (movesBytes) viewport.bytes.pan(held.up - point.up);
    held = point;
    onMove();
  });
  for (const type of ["pointerup", "pointercancel"]) {
    canvas.addEventListener(type, () => (held = null));
  }
}

function listenForCommands(viewport, onMove) {
  const actions = {
    "+": () => viewport.zoom(ZOOM_STEP),
    "-": () => viewport.zoom(1 / ZOOM_STEP),
    Home: () => viewport.reset(),
    ArrowLeft: () => viewport.steps.pan(-PAN_STEP),
    ArrowRight: () => viewport.steps.pan(PAN_STEP),
    ArrowDown: () => viewport.bytes.pan(-PAN_STEP),
    ArrowUp: () => viewport.bytes.pan(PAN_STEP),
  };
  const act = (key) => {
    actions[key]();
    onMove();
  };
  for (const [id, key] of [["zoom-in", "+"], ["zoom-out", "-"], ["reset", "Home"]]) {
    byId(id).addEventListener("click", () => act(key));
  }
  byId("map").addEventListener("keydown", (event) => {
    if (!(event.key in actions) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act(event.key);
  });
}

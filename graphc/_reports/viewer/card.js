// The card that follows the pointer.

const CARD_GAP = 14;

function describeTensor(plan, tensor) {
  const { region, concat, outermost } = tensor;
  const duration = formatCount(tensor.end - tensor.start, "step");
  const stripes = tensor.rows > 1 ? `, interleaved in ${formatCount(tensor.rows, "row")}` : "";
  const rows = [
    tensor.shape && definition("Shape", `${formatShape(tensor)}, ${tensor.dtype}`),
    definition("Bytes", formatBytes(tensor.size_bytes)),
    definition("Offset", formatBytes(tensor.offset_bytes), stripes),
    definition("Lifetime", `${duration}: ${formatSteps(tensor)}`),
    definition("Why kept", ...whyKept(plan, tensor)),
  ];
  if (tensor.why_float32) rows.push(definition("Why float32", tensor.why_float32));
  if (concat) {
    const outer = concat === outermost ? [] : [", within ", layerName(outermost.layer)];
    rows.push(definition("Inside", layerName(concat.layer), ...outer));
  }
  if (region.tensors.length > 1) {
    const sharers = formatCount(region.tensors.length, "tensor");
    rows.push(definition("Region", `${formatBytes(region.size_bytes)}, shared by ${sharers}`));
  }
  return [
    element("h3", {}, swatch(tensor.role), layerName(tensor.layer)),
    element("dl", {}, ...rows.filter(Boolean).flat()),
  ];
}

function describeStep(plan, number) {
  const step = plan.steps[number];
  const remarks = [`${number}`, step.phase];
  if (step.recomputes) remarks.push("run again");
  if (!step.runs) remarks.push("a copy that is avoided");
  const rows = [
    definition("Step", remarks.join(", ")),
    definition("Live", formatBytes(step.live_bytes)),
  ];
  return [element("h3", {}, layerName(step.layer)), element("dl", {}, ...rows.flat())];
}

/** Beside the pointer, on whichever side has room. */
function showCard(children, { clientX, clientY }) {
  const card = byId("card");
  fill(card, children);
  card.hidden = false;
  const place = (pointer, size, room) =>
    pointer + CARD_GAP + size <= room ? pointer + CARD_GAP : Math.max(pointer - CARD_GAP - size, 0);
  const { clientWidth, clientHeight } = document.documentElement;
  card.style.left = `${place(clientX, card.offsetWidth, clientWidth)}px`;
  card.style.top = `${place(clientY, card.offsetHeight, clientHeight)}px`;
}

function hideCard() {
  byId("card").hidden = true;
}

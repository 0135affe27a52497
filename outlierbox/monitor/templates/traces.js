// Draws one channel's trace on a canvas. `Trace.encode_columns` in trace.py defines the data.
const MAX_HEIGHT = 255; // of an encoded value; 0 means no value
const TIME_AXIS_PIXELS = 18;
const VALUE_AXIS_PIXELS = 62;
const MAX_GAP_SLOTS = 8; // the line is interrupted at a longer gap

function decodeTraces(encoded) {
  const traces = { ...encoded };
  for (const key of ["minima", "maxima", "violations", "discardLevels"])
    traces[key] = Uint8Array.from(atob(encoded[key]), (character) => character.charCodeAt(0));
  return traces;
}

// A detailed plot has axes, and a stripe for each slot in which a vector was discarded.
function drawTrace(canvas, traces, channelIndex, colours, isDetailed) {
  const plot = createPlot(canvas, traces, channelIndex, isDetailed);
  drawLimitBand(plot, colours.kept);
  if (isDetailed) drawDiscardStripes(plot, traces.discardLevels, colours.discarded);
  drawEnvelope(plot, colours.kept, isDetailed ? 2 : 1);
  drawViolations(plot, traces.limitHeights, colours.discarded, isDetailed ? 7 : 3);
  if (isDetailed) drawAxisLabels(plot, traces.tickLabels, colours.muted);
}

// Clear the canvas, and return its geometry in CSS pixels with the data of one channel.
function createPlot(canvas, traces, channelIndex, isDetailed) {
  const { slotCount, limitHeights } = traces;
  const width = canvas.clientWidth;
  const height = canvas.clientHeight - (isDetailed ? TIME_AXIS_PIXELS : 0);
  canvas.width = width * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);

  const left = isDetailed ? VALUE_AXIS_PIXELS : 0;
  const slotWidth = (width - left) / slotCount;
  const toX = (slot) => left + (slot + 0.5) * slotWidth;
  const toY = (value) => 2 + (height - 4) * (1 - value / MAX_HEIGHT);
  const selectChannel = (bytes) => bytes.subarray(channelIndex * slotCount, (channelIndex + 1) * slotCount);
  const limitLabels = traces.limitLabels[channelIndex];
  return {
    context, width, height, left, slotWidth, toX, toY, limitLabels,
    // An open side has no label, and extends to the edge of the plot.
    limitYs: limitLabels.map((label, side) => toY(label ? limitHeights[side] : MAX_HEIGHT * side)),
    minima: selectChannel(traces.minima),
    maxima: selectChannel(traces.maxima),
    violations: selectChannel(traces.violations),
  };
}

function drawLimitBand({ context, left, width, limitYs: [lowY, highY] }, colour) {
  context.globalAlpha = 0.14;
  context.fillStyle = colour;
  context.fillRect(left, highY, width, lowY - highY);
  context.globalAlpha = 1;
}

function drawDiscardStripes({ context, left, height, slotWidth }, discardLevels, colour) {
  context.fillStyle = colour;
  discardLevels.forEach((level, slot) => {
    if (level < 2) return; // 0 is an empty slot, and 1 a slot without discards
    const start = Math.round(left + slot * slotWidth);
    const stop = Math.round(left + (slot + 1) * slotWidth);
    context.globalAlpha = 0.08 + (0.16 * level) / MAX_HEIGHT;
    context.fillRect(start, 0, stop - start, height);
  });
  context.globalAlpha = 1;
}

function drawEnvelope({ context, toX, toY, minima, maxima }, colour, lineWidth) {
  Object.assign(context, { strokeStyle: colour, lineWidth, lineJoin: "round", lineCap: "round" });
  context.beginPath();
  let previousSlot = -Infinity;
  maxima.forEach((maximum, slot) => {
    if (!maximum) return;
    if (slot - previousSlot > MAX_GAP_SLOTS) context.moveTo(toX(slot) - 0.1, toY(minima[slot]));
    context.lineTo(toX(slot), toY(minima[slot]));
    context.lineTo(toX(slot), toY(maximum));
    previousSlot = slot;
  });
  context.stroke();
}

// Mark each violation at the slot's minimum or maximum, whichever is farther from the centre.
function drawViolations({ context, toX, toY, minima, maxima, violations }, limitHeights, colour, size) {
  const centre = (limitHeights[0] + limitHeights[1]) / 2;
  context.fillStyle = colour;
  violations.forEach((hasViolation, slot) => {
    if (!hasViolation) return;
    const extreme = maxima[slot] - centre > centre - minima[slot] ? maxima[slot] : minima[slot];
    context.fillRect(toX(slot) - size / 2, toY(extreme) - size / 2, size, size);
  });
}

function drawAxisLabels({ context, left, width, height, limitLabels, limitYs }, tickLabels, colour) {
  const font = "13px system-ui, sans-serif";
  Object.assign(context, { fillStyle: colour, font, textAlign: "right", textBaseline: "middle" });
  limitLabels.forEach((label, side) => context.fillText(label, left - 6, limitYs[side], left - 6));
  const lastIndex = tickLabels.length - 1;
  tickLabels.forEach((label, index) => {
    context.textAlign = index === 0 ? "left" : index === lastIndex ? "right" : "center";
    context.fillText(label, left + ((width - left) * index) / lastIndex, height + TIME_AXIS_PIXELS / 2 + 1);
  });
}

// The book's live figures: where a walk from one patch lands or should land, and a film to scrub.
// Their sliders refuse autocomplete, with which Back would move a thumb and tell no script.
"use strict";

const decode = (text) => Float64Array.from(Int8Array.from(atob(text), (c) => c.charCodeAt(0)), (v) => v / 127);
const sum = (values) => values.reduce((total, value) => total + value, 0);

// Each of these maps a starting patch to the chance of every patch, and a sentence about it.
function partsWholeParts({ shape: [slots, height, width], values }, temperature) {
  const n = height * width;
  const weight = values.map((cosine) => Math.exp(cosine / temperature));
  const bySlot = new Float64Array(slots), byPatch = new Float64Array(n);
  weight.forEach((w, at) => {
    bySlot[Math.floor(at / n)] += w;
    byPatch[at % n] += w;
  });
  return (start) => {
    const up = Array.from({ length: slots }, (_, k) => weight[k * n + start] / byPatch[start]);
    const lands = byPatch.map((_, patch) => sum(up.map((chance, k) => (chance * weight[k * n + patch]) / bySlot[k])));
    const most = Math.max(...up);
    return [lands, `${Math.round(100 * most)}% of walks pass through slot ${up.indexOf(most) + 1} of ${slots}.`];
  };
}

function target({ shape: [n], values }, temperature, threshold) {
  return (start) => {
    const lands = values.slice(start * n, (start + 1) * n)
      .map((cosine, patch) => (cosine >= threshold || patch === start ? Math.exp(cosine / temperature) : 0));
    const alike = lands.filter(Boolean).length, home = Math.round((100 * lands[start]) / sum(lands));
    return [lands, `${alike} of ${n} patches count as alike, and ${home}% of the target stays at home.`];
  };
}

function animate(root) {
  const { photos, temperature, threshold } = JSON.parse(root.dataset.walk);
  for (const photo of photos) photo.values = decode(photo.cosines);
  root.innerHTML = `
    <div class="walk-stage" tabindex="0" role="application"
         aria-label="Photograph. The arrow keys move the patch that the walk starts from.">
      <img draggable="false"><canvas></canvas><span class="walk-start"></span>
    </div>
    <div class="walk-controls">
      <span class="walk-photos"></span>
      <label>Temperature <input type="range" autocomplete="off" min="0.03" max="1" step="0.01" value="${temperature}"> <output></output></label>
      ${threshold === null ? "" : `<label>Threshold <input type="range" autocomplete="off" min="-1" max="1" step="0.05" value="${threshold}"> <output></output></label>`}
    </div>
    <p class="walk-status" aria-live="polite"></p>`;
  const [stage, image, canvas, marker, choices, status] = [
    ".walk-stage", "img", "canvas", ".walk-start", ".walk-photos", ".walk-status",
  ].map((selector) => root.querySelector(selector));
  const sliders = [...root.querySelectorAll("input")];
  let photo, walk, x = 0.5, y = 0.3, pinned = false;

  function draw() {
    const [, height, width] = photo.shape;
    const cell = (at, size) => Math.max(0, Math.min(size - 1, Math.floor(at * size)));
    const column = cell(x, width), row = cell(y, height);
    [x, y] = [(column + 0.5) / width, (row + 0.5) / height];
    const [lands, sentence] = walk(row * width + column);
    const peak = Math.max(...lands), shade = new ImageData(width, height);
    lands.forEach((chance, patch) => {
      shade.data[4 * patch + 3] = 200 * (1 - Math.sqrt(chance / peak));
    });
    [canvas.width, canvas.height] = [width, height];
    canvas.getContext("2d").putImageData(shade, 0, 0);
    Object.assign(marker.style, { left: `${100 * x}%`, top: `${100 * y}%` });
    status.textContent = `From row ${row + 1}, column ${column + 1}, ${sentence}`;
  }

  function show(chosen) {
    photo = chosen;
    Object.assign(image, { src: photo.source, alt: photo.caption });
    photos.forEach((other, at) => choices.children[at].setAttribute("aria-pressed", other === photo));
    for (const slider of sliders) slider.nextElementSibling.textContent = slider.valueAsNumber.toFixed(2);
    walk = (threshold === null ? partsWholeParts : target)(photo, ...sliders.map((slider) => slider.valueAsNumber));
    draw();
  }

  function point(event) {
    const box = stage.getBoundingClientRect();
    [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    draw();
  }

  // The patch follows the mouse until one is chosen, so that it stays on the way to a slider.
  stage.addEventListener("pointermove", (event) => (!pinned || event.buttons) && point(event));
  stage.addEventListener("click", (event) => {
    pinned = true;
    point(event);
  });
  stage.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    event.stopPropagation(); // The theme turns the page on the left and right arrows.
    pinned = true;
    [x, y] = [x + move[0] / photo.shape[2], y + move[1] / photo.shape[1]];
    draw();
  });
  for (const slider of sliders) slider.addEventListener("input", () => show(photo));
  choices.hidden = photos.length < 2;
  for (const entry of photos) {
    const button = choices.appendChild(document.createElement("button"));
    button.textContent = entry.caption;
    button.addEventListener("click", () => show(entry));
  }
  show(photos[0]);
}

function scrub(root) {
  const { alt, frames } = JSON.parse(root.dataset.film);
  root.innerHTML = `<img><div class="walk-controls">
    <label>Step <input type="range" autocomplete="off" max="${frames.length - 1}" value="0"> <output></output></label></div>`;
  const [image, slider, value] = ["img", "input", "output"].map((tag) => root.querySelector(tag));
  function show() {
    const [step, source] = frames[slider.valueAsNumber];
    Object.assign(image, { src: source, alt: `${alt}, at step ${step}` });
    value.textContent = step;
    slider.setAttribute("aria-valuetext", step);
  }
  slider.addEventListener("input", show);
  show();
}

document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll(".walk").forEach(animate);
  document.querySelectorAll(".film").forEach(scrub);
});

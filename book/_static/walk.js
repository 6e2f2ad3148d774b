// The parts-whole-parts walk from one patch, computed from the cosines of slots and patches.
"use strict";

function softmaxSteps({ shape: [slots, height, width], cosines }, temperature) {
  const n = height * width;
  const levels = Int8Array.from(atob(cosines), (c) => c.charCodeAt(0));
  const weight = Float64Array.from(levels, (level) => Math.exp(level / 127 / temperature));
  const bySlot = new Float64Array(slots), byPatch = new Float64Array(n);
  weight.forEach((w, at) => {
    bySlot[Math.floor(at / n)] += w;
    byPatch[at % n] += w;
  });
  return {
    up: (patch, slot) => weight[slot * n + patch] / byPatch[patch],
    down: (slot, patch) => weight[slot * n + patch] / bySlot[slot],
  };
}

function animate(root) {
  const { photos, temperature } = JSON.parse(root.dataset.walk);
  root.innerHTML = `
    <div class="walk-stage" tabindex="0" role="application"
         aria-label="Photograph. The arrow keys move the patch that the walk starts from.">
      <img><canvas></canvas><span class="walk-start"></span>
    </div>
    <div class="walk-controls">
      <span class="walk-photos"></span>
      <label>Temperature <input type="range" min="0.03" max="0.5" step="0.01"> <output></output></label>
    </div>
    <p class="walk-status" aria-live="polite"></p>`;
  const [stage, image, canvas, marker, choices, slider, value, status] = [
    ".walk-stage", "img", "canvas", ".walk-start", ".walk-photos", "input", "output", ".walk-status",
  ].map((selector) => root.querySelector(selector));
  let photo, steps, x = 0.5, y = 0.3;

  function draw() {
    const [slots, height, width] = photo.shape;
    const cell = (at, size) => Math.max(0, Math.min(size - 1, Math.floor(at * size)));
    const column = cell(x, width), row = cell(y, height);
    [x, y] = [(column + 0.5) / width, (row + 0.5) / height];
    const up = Array.from({ length: slots }, (_, k) => steps.up(row * width + column, k));
    const lands = Array.from({ length: width * height }, (_, patch) =>
      up.reduce((sum, chance, k) => sum + chance * steps.down(k, patch), 0));
    const peak = Math.max(...lands), shade = new ImageData(width, height);
    lands.forEach((chance, patch) => {
      shade.data[4 * patch + 3] = 200 * (1 - Math.min(1, (1.6 * chance) / peak));
    });
    [canvas.width, canvas.height] = [width, height];
    canvas.getContext("2d").putImageData(shade, 0, 0);
    Object.assign(marker.style, { left: `${100 * x}%`, top: `${100 * y}%` });
    const likeliest = Math.max(...up);
    status.textContent = `From row ${row + 1}, column ${column + 1}, ${Math.round(100 * likeliest)}% `
      + `of walks pass through slot ${up.indexOf(likeliest) + 1} of ${slots}.`;
  }

  function show(chosen) {
    photo = chosen;
    Object.assign(image, { src: photo.source, alt: photo.caption });
    photos.forEach((other, at) => choices.children[at].setAttribute("aria-pressed", other === photo));
    value.textContent = Number(slider.value).toFixed(2);
    steps = softmaxSteps(photo, Number(slider.value));
    draw();
  }

  function point(event) {
    const box = stage.getBoundingClientRect();
    [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    draw();
  }

  stage.addEventListener("pointermove", point);
  stage.addEventListener("pointerdown", point);
  stage.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    event.stopPropagation(); // The theme turns the page on the left and right arrows.
    [x, y] = [x + move[0] / photo.shape[2], y + move[1] / photo.shape[1]];
    draw();
  });
  slider.value = temperature;
  slider.addEventListener("input", () => show(photo));
  for (const entry of photos) {
    const button = choices.appendChild(document.createElement("button"));
    button.textContent = entry.caption;
    button.addEventListener("click", () => show(entry));
  }
  show(photos[0]);
}

document.addEventListener("DOMContentLoaded", () => document.querySelectorAll(".walk").forEach(animate));

// Figures that enlarge, and downloads that work from a disk.
"use strict";

function enlarge(image) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.className = "enlarged";
  dialog.append(Object.assign(new Image(), { src: image.src, alt: image.alt }));
  dialog.addEventListener("click", () => dialog.close());
  dialog.addEventListener("keydown", (event) => event.stopPropagation()); // The theme takes Escape.
  dialog.addEventListener("close", () => dialog.remove());
  dialog.showModal();
}

// A browser shows a local file that it is asked to download, but saves a blob. It also lets a local
// page read no file but a script, so site.py writes one beside each source, which calls this.
function saveSource(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

document.addEventListener("DOMContentLoaded", () => {
  for (const image of document.querySelectorAll("article img:not(.walk img, .film img)")) {
    image.tabIndex = 0;
    image.closest("a.image-reference")?.replaceWith(image);
    image.addEventListener("click", () => enlarge(image));
    image.addEventListener("keydown", (event) => event.key === "Enter" && enlarge(image));
  }
  for (const link of document.querySelectorAll(".btn-download-source-button")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      document.head.append(Object.assign(document.createElement("script"), { src: `${link.href}.js` }));
    });
  }
});

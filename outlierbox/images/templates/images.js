const dialog = document.querySelector("dialog");
const thumbnailButtons = [...document.querySelectorAll("figure button")];
const listEntries = JSON.parse(document.getElementById("paths")?.dataset.entries ?? "[]");
const keptIndices = new Set();
let enlargedIndex = 0;

// Show the original file in the dialog, or the embedded thumbnail if the browser cannot load it.
function showEnlargedImage(index) {
  enlargedIndex = (index + thumbnailButtons.length) % thumbnailButtons.length;
  const button = thumbnailButtons[enlargedIndex];
  const caption = dialog.querySelector("span");
  const thumbnailUri = button.firstElementChild.src;
  const image = new Image();
  caption.textContent = button.title;
  image.alt = button.title;
  image.classList.toggle("pixelated", button.firstElementChild.classList.contains("pixelated"));
  image.onload = () => {
    const isReduced = image.naturalWidth < Number(button.dataset.originalWidth);
    if (image.isConnected && image.src === thumbnailUri && isReduced) {
      caption.textContent += " (reduced: its file cannot be shown from here)";
    }
  };
  image.onerror = () => {
    image.src = thumbnailUri;
  };
  image.src = button.dataset.originalUri || thumbnailUri;
  dialog.lastElementChild.replaceChildren(image);

  const keepControl = button.parentElement.querySelector(".keep");
  dialog.querySelector(".keep")?.remove();
  if (keepControl) caption.after(keepControl.cloneNode(true));
  if (!dialog.open) dialog.showModal();
}

// An image can appear under several reasons, so all of its checkboxes follow `keptIndices`.
function updateFileList() {
  for (const checkbox of document.querySelectorAll(".keep input")) {
    checkbox.checked = keptIndices.has(Number(checkbox.value));
  }
  const includesCopies = document.getElementById("include-copies")?.checked;
  const paths = listEntries
    .filter((entry, index) => !keptIndices.has(index) && (entry.is_rejected || includesCopies))
    .map((entry) => entry.path);
  const text = paths.map((path) => `${path}\n`).join("");
  document.getElementById("flagged").textContent = text;
  document.getElementById("list-count").textContent = paths.length.toLocaleString("en");
  const downloadLink = document.querySelector("#paths a");
  URL.revokeObjectURL(downloadLink.href);
  downloadLink.href = URL.createObjectURL(new Blob([text]));
}

document.addEventListener("click", (event) => {
  const thumbnailButton = event.target.closest("figure button");
  if (thumbnailButton) showEnlargedImage(thumbnailButtons.indexOf(thumbnailButton));
  const step = event.target.closest("[data-step]")?.dataset.step;
  if (step) showEnlargedImage(enlargedIndex + Number(step));
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && dialog.open) showEnlargedImage(enlargedIndex + step);
});

document.addEventListener("change", ({ target }) => {
  if (target.matches(".keep input")) {
    if (target.checked) keptIndices.add(Number(target.value));
    else keptIndices.delete(Number(target.value));
  }
  updateFileList();
});

if (listEntries.length) updateFileList();

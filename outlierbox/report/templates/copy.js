// The button of a `.copyable` copies the text of its preceding sibling.
document.addEventListener("click", (event) => {
  const button = event.target.closest(".copyable > button");
  if (!button) return;
  // `navigator.clipboard` is not permitted in a notebook's iframe.
  getSelection().selectAllChildren(button.parentElement.firstElementChild);
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
});

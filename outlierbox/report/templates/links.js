// Handle links to "#id" here: in a notebook's iframe, they would load the notebook itself.
document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  const target = link && document.getElementById(link.getAttribute("href").slice(1));
  if (!target) return;
  event.preventDefault();
  target.hidden = false;
  target.tabIndex = -1;
  target.scrollIntoView();
  target.focus({ preventScroll: true });
});

// Allure shows a description in a frame that can neither run scripts nor leave itself, and measures it once.
// This lets a link in it open another test, and lets the frame grow when something is unfolded.
document.addEventListener(
  "load",
  ({ target: frame }) => {
    const page = frame.title === "Description" && frame.contentDocument;
    if (!page) return;
    page.addEventListener("click", (event) => {
      const address = event.target.closest("a[href^='#']")?.getAttribute("href");
      if (!address) return;
      event.preventDefault();
      location.hash = address;
      for (let box = frame; box; box = box.parentElement) box.scrollTop = 0;
    });
    new ResizeObserver(() => {
      frame.style.height = `${Math.ceil(page.documentElement.getBoundingClientRect().height)}px`;
    }).observe(page.documentElement);
  },
  true,
);

// The markup comes from a view, which has escaped the user's text. A click on an element with `data-target` is sent
// to the page, and the scrolling box of evidence (`data-shows`) is then moved to the unit that was asked for.
export default ({parentElement, data, setTriggerValue}) => {
  const holder = parentElement.querySelector(".hm-holder") ?? parentElement.appendChild(document.createElement("div"));
  holder.className = "hm-holder";
  if (holder.drawn !== data.markup) {
    const focused = holder.contains(document.activeElement) && document.activeElement.dataset.target;
    const filter = holder.querySelector(":checked")?.value, opened = [...holder.querySelectorAll("details")].map(one => one.open);
    holder.innerHTML = holder.drawn = data.markup;
    for (const choice of holder.querySelectorAll("input")) if (choice.value === filter) choice.checked = true;
    holder.querySelectorAll("details").forEach((one, at) => one.open = opened[at]);
    if (focused) holder.querySelector(`[data-target="${focused}"]`)?.focus({preventScroll: true});
  }

  const scroll = () => {
    for (const box of document.querySelectorAll("[data-shows]")) {
      const asked = holder.asked?.target === box.dataset.shows ? holder.asked : null;
      if (box.wasScrolled && !asked) continue;
      const unit = box.querySelector(`[data-unit="${asked?.unit ?? box.dataset.first}"]`);
      if (unit) box.scrollTop += unit.getBoundingClientRect().top - box.getBoundingClientRect().top - 56;
      if (asked) (unit ?? box).scrollIntoView({block: "nearest", behavior: "smooth"}), holder.asked = null;
      box.wasScrolled = true;
    }
  };
  const choose = event => {
    const part = event.target.closest("[data-target]");
    if (!part || (event.type === "keydown" && !["Enter", " "].includes(event.key))) return;
    event.preventDefault();
    holder.asked = {target: part.dataset.target, unit: event.target.closest("[data-cites]")?.dataset.cites};
    if (part.ariaPressed !== "true") setTriggerValue("target", Number(part.dataset.target));
    scroll();
  };
  holder.onclick = holder.onkeydown = choose;
  for (const part of holder.querySelectorAll("[data-target]")) Object.assign(part, {tabIndex: 0, role: "button"});

  holder.watcher?.disconnect();
  holder.watcher = new MutationObserver(scroll);
  holder.watcher.observe(document.body, {childList: true, subtree: true});
  scroll();
  return () => holder.watcher.disconnect();
};

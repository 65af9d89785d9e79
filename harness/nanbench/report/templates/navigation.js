// Shows one page at a time. Without it, every page shows, one after another.
"use strict";
const pages = [...document.querySelectorAll(".page")];
const reportTitle = document.title;

function targetOf(hash) {
  // Unlike decodeURIComponent, this does not throw on a mangled link.
  return document.getElementById(new URLSearchParams("id=" + hash.slice(1)).get("id"));
}

function showTarget() {
  const target = targetOf(location.hash);
  const current = target?.closest(".page") ?? pages[0];
  for (const page of pages) page.hidden = page !== current;
  document.title = current === pages[0] ? reportTitle : current.querySelector("h1").textContent + " - nanbench";
  for (const link of document.querySelectorAll(".pages a")) {
    link.ariaCurrent = targetOf(link.hash) === current ? "page" : null;
    // scrollIntoView() would also make the keyboard start from this link.
    const bar = link.parentElement;
    if (link.ariaCurrent) bar.scrollTo(link.offsetLeft - bar.clientWidth / 3, link.offsetTop - bar.clientHeight / 2);
  }
  for (let part = target?.closest("details"); part; part = part.parentElement.closest("details")) part.open = true;
  if (history.state) scrollTo(0, history.state.scrollY);
  else if (target && target !== current) target.scrollIntoView();
  else scrollTo(0, 0);
}

if (pages.length) {
  // The browser would restore the reader's place before the page that holds it is shown.
  history.scrollRestoration = "manual";
  for (const event of ["scrollend", "click"]) addEventListener(event, () => history.replaceState({ scrollY }, ""));
  addEventListener("hashchange", showTarget);
  showTarget();
}

// Following the link would change the address, and with it the page.
document.querySelector(".skip").addEventListener("click", (event) => {
  event.preventDefault();
  const title = document.querySelector(".page:not([hidden]) h1") ?? document.querySelector("h1");
  title.tabIndex = -1;
  title.focus();
});

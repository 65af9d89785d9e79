// Finds the scenarios that printed a pasted error, or one of its family.
const FAMILIES = [
  /categorical|parameter (probs|logits)|probability tensor|probabilities contain|multinomial|device-side assert/i,
  /distribution \w*normal|parameter (loc|scale)|normal expects/i,
  /(overflow|invalid value|divide by zero) encountered/i,
  /returned nan values/i,
  /loss.{0,20}\b(nan|inf)\b|\b(nan|inf)\b.{0,20}loss/i,
  /\b(rewards?|observations?)\b.*\bnan\b|\bnan\b.*\b(rewards?|observations?)\b|simulation is unstable/i,
];
const HINT = "To tell them apart, look at the values in your error. Most of these show NaN, and one that is marked as finite does not.";
const wordsOf = (text) => text.toLowerCase().match(/(?<![a-z\d_])[a-z_][a-z\d_]*/g) ?? [];

// Returns the lines that say what went wrong. A traceback's frames and its source are about something else.
function statementsIn(text) {
  const lines = text.split("\n").filter((line) => line.trim() && !/^\s*File "/.test(line));
  const raised = lines.filter((line) => /(Error|Exception|Warning)\b:/.test(line));
  return (raised.length ? raised : lines).map((line) => line.slice(0, 2000));
}

function holdsInOrder(words, part) {
  let found = 0;
  for (const word of words) if (word === part[found]) found++;
  return found === part.length;
}

// A pasted line holds all of a message, and a few typed words are all within one.
function isTheSame(line, message) {
  const [pasted, printed] = [wordsOf(line), wordsOf(message.replace(/^\w+(Error|Warning):/, ""))];
  if (!pasted.length || !printed.length) return false;
  return holdsInOrder(pasted, printed) || holdsInOrder(wordsOf(message), pasted);
}

function findPlaces(text, places) {
  const lines = statementsIn(text), typed = wordsOf(text);
  const messageOf = (place) => place.closest("li").querySelector(".message").firstChild.textContent;
  const isRelated = (place) => FAMILIES.some((kind) => kind.test(messageOf(place)) && lines.some((line) => kind.test(line)));
  const isNamed = (place) => typed.every((word) => wordsOf(`${place.dataset.scenario} ${place.firstChild.textContent}`).includes(word));
  // An error that shows NaN is not that of a scenario in which nothing is NaN, though its words may be.
  const fits = (place) => !("finite" in place.dataset && typed.includes("nan"));
  const same = places.filter((place) => lines.some((line) => isTheSame(line, messageOf(place))));
  const related = places.filter(isRelated), named = typed.length ? places.filter(isNamed) : [];
  if (same.some(fits)) return ["That was seen here.", same, fits];
  if (related.length) return ["No scenario printed exactly that. These printed something related.", related, fits];
  if (named.length) return ["No error has those words, but a scenario's name or title does.", named, fits];
  return ["No scenario printed anything like that. These are all that were seen.", [], fits];
}

function showMatches(text) {
  const places = [...document.querySelectorAll(".symptoms [data-scenario]")];
  const [status, found, fits] = text.trim() ? findPlaces(text, places) : ["", [], () => true];
  for (const place of places) {
    place.hidden = found.length > 0 && !found.includes(place);
    place.style.order = fits(place) ? 0 : 1;
  }
  for (const row of document.querySelectorAll(".symptoms > li")) {
    row.hidden = !row.querySelector("[data-scenario]:not([hidden])");
    row.style.order = !found.length || found.some((place) => row.contains(place) && fits(place)) ? 0 : 1;
  }
  for (const folded of document.querySelectorAll("details:has(.symptoms)")) {
    folded.open = found.some((place) => folded.contains(place));
    folded.hidden = found.length > 0 && !folded.open;
  }
  const isMixed = new Set(found.map((place) => "finite" in place.dataset)).size > 1;
  document.querySelector(".search [role=status]").textContent = isMixed ? `${status} ${HINT}` : status;
}

const search = document.querySelector(".search");
if (search) {
  search.hidden = false;
  search.addEventListener("input", (event) => showMatches(event.target.value));
}

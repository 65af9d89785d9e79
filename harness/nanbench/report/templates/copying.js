// Gives each command and patch a button that copies exactly its text.
for (const block of document.querySelectorAll(".command, .patch")) {
  const button = Object.assign(document.createElement("button"), { className: "copy", textContent: "Copy" });
  button.ariaLive = "polite";
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(block);
    try {
      await navigator.clipboard.writeText(block.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected"; // a page that is served without https has no clipboard
    }
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  block.before(button);
}

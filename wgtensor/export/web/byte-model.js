// Generates text with a byte-level model, and trains it further. Text reaches the page only as text nodes.
"use strict";

wgtensorPage.start((program) => {
  const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;
  const { name, parameters, context } = program.metadata;
  const [rows, length] = program.functions.train.inputs[0].shape;
  const element = (id) => document.getElementById(id);
  const encode = (text) => new TextEncoder().encode(text);
  const losses = [];
  let running = null;
  let hasUnsavedTraining = false;

  function numberIn(id) {
    const input = element(id);
    if (input.reportValidity()) return input.valueAsNumber;
    throw new RangeError(`${input.labels[0].textContent.trim()}: ${input.validationMessage}`);
  }

  // As in Python, a text that outgrows the context carries on from the latest half of it.
  async function* continuation(prompt, temperature) {
    const feed = (token, position) => {
      return program.call("next_token", token, position, temperature, crypto.getRandomValues(new Uint32Array(4)));
    };
    for (let text = [...prompt.slice(-context)]; ; text = text.slice(-Math.max(context >> 1, 1))) {
      let [token] = (await Promise.all(text.map(feed))).at(-1);
      yield token;
      while (text.push(token) <= context) {
        [token] = await feed(token, text.length - 1);
        yield token;
      }
    }
  }

  async function generate(stop) {
    const [count, temperature] = [numberIn("count"), numberIn("temperature")];
    const [prompt, output] = [element("prompt").value, element("output")];
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    element("echo").textContent = prompt;
    output.textContent = "";
    let made = 0;
    for await (const token of continuation(encode(prompt || "\n"), temperature)) {
      output.append(decoder.decode(Uint8Array.of(token), { stream: true }));
      output.parentElement.scrollTop = output.parentElement.scrollHeight;
      if (++made === count || stop.aborted) break;
    }
    output.append(decoder.decode());
    return `Generated ${made} bytes`;
  }

  // Multiples of the golden ratio spread the rows evenly over the text, whose end joins its start.
  function batch(bytes, step) {
    const shifted = (shift) => {
      return new Int32Array(rows * length).map((_, index) => {
        const row = step * rows + Math.floor(index / length);
        const start = Math.floor(((row * GOLDEN_RATIO) % 1) * bytes.length);
        return bytes[(start + (index % length) + shift) % bytes.length];
      });
    };
    return [shifted(0), shifted(1)];
  }

  async function train(stop) {
    const [steps, bytes, before] = [numberIn("steps"), encode(element("text").value), losses.length];
    if (bytes.length < 2) throw new RangeError("Paste some text to train on first.");
    while (losses.length < before + steps && !stop.aborted) {
      const [loss] = await program.call("train", ...batch(bytes, losses.length));
      if (!Number.isFinite(loss)) throw new RangeError("The loss is not finite. Export with a lower learning rate.");
      hasUnsavedTraining = true;
      losses.push(loss);
      wgtensorPage.log(element("log"), `step ${losses.length}: loss ${loss.toFixed(6)}`);
      wgtensorPage.drawCurve(element("curve"), losses, "step");
    }
    return `Trained for ${losses.length - before} steps`;
  }

  // While a task runs, its button stops it and the other task's button is off.
  function addTask(id, otherId, doing, task) {
    const [button, other, label] = [element(id), element(otherId), element(id).textContent];
    button.addEventListener("click", async () => {
      if (running) return running.abort();
      running = new AbortController();
      [button.textContent, other.disabled] = ["Stop", true];
      wgtensorPage.say(doing);
      const start = performance.now();
      await wgtensorPage.reporting(async () => {
        const done = await task(running.signal);
        wgtensorPage.say(`${done} in ${((performance.now() - start) / 1000).toFixed(1)} s.`);
      });
      [button.textContent, other.disabled, running] = [label, false, null];
    });
  }

  function download(href, file) {
    Object.assign(document.createElement("a"), { href, download: file }).click();
  }

  async function downloadWeights() {
    const url = URL.createObjectURL(await program.save());
    download(url, "model.safetensors");
    hasUnsavedTraining = false;
    setTimeout(() => URL.revokeObjectURL(url), 60_000);
  }

  document.title = `${name} · wgtensor`;
  element("name").textContent = name;
  element("summary").textContent =
    `A byte-level language model with ${parameters.toLocaleString("en")} parameters and a context of ${context} bytes.`;
  wgtensorPage.drawCurve(element("curve"), losses, "step");
  addTask("generate", "train", "Generating…", generate);
  addTask("train", "generate", "Training…", train);
  element("download").addEventListener("click", () => wgtensorPage.reporting(downloadWeights));
  for (const button of document.querySelectorAll("[data-file]")) {
    button.addEventListener("click", () => download(button.dataset.file, button.dataset.file));
  }
  addEventListener("beforeunload", (event) => hasUnsavedTraining && event.preventDefault());
});

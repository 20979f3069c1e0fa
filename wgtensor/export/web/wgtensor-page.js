// What wgtensor's own pages share. It is not a module, because a page opened from disk could not load one.
"use strict";

const wgtensorPage = {
  // Loads the export, hands it to `ready`, and enables the page's controls.
  start(ready) {
    return this.reporting(async () => {
      if (location.protocol === "file:") {
        throw new Error(
          "Browsers do not let a page opened from disk load its files. In this folder, run " +
            "python -m http.server --bind 127.0.0.1 and open http://127.0.0.1:8000",
        );
      }
      const { load } = await import("./wgtensor.js");
      const program = await load();
      await ready(program);
      document.getElementById("controls").disabled = false;
      const { vendor, architecture } = program.device.adapterInfo ?? {};
      this.say(vendor ? `Ready, on WebGPU (${`${vendor} ${architecture}`.trim()}).` : "Ready, on WebGPU.");
    });
  },

  say(text, isError = false) {
    const status = document.getElementById("status");
    status.textContent = text;
    status.classList.toggle("error", isError);
  },

  async reporting(work) {
    try {
      await work();
    } catch (error) {
      this.say(error.message, true);
    }
  },

  // Draws `losses` against their number, from 1, in an <svg> with a viewBox.
  drawCurve(svg, losses, unit) {
    const { width, height } = svg.viewBox.baseVal;
    const [left, right, top, bottom] = [44, width - 12, 12, height - 26];
    const shown = losses.map((loss, index) => [index, loss]).filter(([, loss]) => Number.isFinite(loss));
    const highest = shown.reduce((most, [, loss]) => Math.max(most, loss), 0) || 1;
    const decade = 10 ** Math.floor(Math.log10(highest / 5));
    const tick = decade * [1, 2, 5, 10].find((factor) => 5 * factor * decade >= highest);
    const ticks = Math.ceil(highest / tick);
    const x = (index) => left + ((right - left) * index) / Math.max(losses.length - 1, 1);
    const y = (loss) => bottom - ((bottom - top) * loss) / (ticks * tick);

    svg.replaceChildren();
    const add = (tag, attributes, text = "") => {
      const element = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
      Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
      element.textContent = text;
    };
    for (let n = 0; n <= ticks; n++) {
      const level = y(n * tick);
      const label = tick < 1e4 ? Number((n * tick).toPrecision(3)) : (n * tick).toExponential(0);
      add("line", { x1: left, x2: right, y1: level, y2: level });
      add("text", { x: left - 8, y: level + 4, "text-anchor": "end" }, label);
    }
    add("text", { x: left, y: height - 6 }, `${unit} 1`);
    if (losses.length > 1) add("text", { x: right, y: height - 6, "text-anchor": "end" }, `${unit} ${losses.length}`);
    add("polyline", { points: shown.map(([index, loss]) => `${x(index).toFixed(1)},${y(loss).toFixed(1)}`).join(" ") });
  },

  // Adds a line to a scrolling log.
  log(element, line) {
    element.append(element.hasChildNodes() ? `\n${line}` : line);
    element.scrollTop = element.scrollHeight;
  },
};

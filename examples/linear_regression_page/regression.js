// Runs the exported training step once for each epoch. Every run starts from the exported weights.
"use strict";

wgtensorPage.start(async (program) => {
  const { epochs, x, y } = program.metadata;
  const element = (id) => document.getElementById(id);
  const initialWeights = await (await program.save()).arrayBuffer();

  async function show(losses) {
    wgtensorPage.drawCurve(element("curve"), losses, "epoch");
    for (const name of ["W", "b"]) {
      const values = Array.from(await program.read(name), (value) => value.toFixed(6));
      element(name).textContent = `[${values.join(", ")}]`;
    }
  }

  async function train() {
    wgtensorPage.say("Training…");
    program.restore(initialWeights);
    element("log").textContent = "";
    const losses = [];
    for (let epoch = 1; epoch <= epochs; epoch++) {
      const [loss] = await program.call("step", Float32Array.from(x), Float32Array.from(y));
      const line = `epoch ${String(epoch).padStart(3)}: loss ${loss.toFixed(6)}`;
      console.log(line);
      wgtensorPage.log(element("log"), line);
      losses.push(loss);
      await show(losses);
    }
    wgtensorPage.say(`Trained for ${epochs} epochs.`);
  }

  await show([]);
  element("train").addEventListener("click", async () => {
    element("controls").disabled = true;
    await wgtensorPage.reporting(train);
    element("controls").disabled = false;
  });
});

// Runs a folder that wgtensor exported. wgtensor.d.ts describes the API.

const FORMAT = "wgtensor-export";
const VERSION = 1;
const FAULT_BUFFER = 0;
const FAULT_BYTES = 16;
// On the device every element is a 32-bit word, a bool too.
const WORD = 4;
const TYPES = {
  float32: { array: Float32Array, words: Float32Array, stored: "F32" },
  int32: { array: Int32Array, words: Int32Array, stored: "I32" },
  uint32: { array: Uint32Array, words: Uint32Array, stored: "U32" },
  bool: { array: Uint8Array, words: Uint32Array, stored: "BOOL" },
};

export class DeviceError extends Error {
  name = "DeviceError";
}

export async function load(folder = new URL(".", import.meta.url)) {
  const base = new URL(folder, globalThis.document?.baseURI ?? globalThis.location?.href);
  if (!base.pathname.endsWith("/")) base.pathname += "/";
  const device = await openDevice();
  try {
    const manifest = await (await fetchFile(base, "manifest.json")).json();
    if (manifest.format !== FORMAT || manifest.version !== VERSION) {
      const found = `${manifest.format} version ${manifest.version}`;
      throw new Error(`manifest.json is ${found}, but this runner reads ${FORMAT} version ${VERSION}`);
    }
    const bytesOf = async (name) => (await fetchFile(base, name)).arrayBuffer();
    const compiled = async (kernel) => [kernel.file, await compile(device, kernel, await fetchFile(base, kernel.file))];
    const [state, weights, ...kernels] = await Promise.all([
      bytesOf("state.safetensors"),
      bytesOf("model.safetensors"),
      ...manifest.kernels.map(compiled),
    ]);
    const program = await checked(device, () => new Program(device, manifest, new Map(kernels), state));
    program.restore(weights);
    return program;
  } catch (error) {
    device.destroy();
    throw error;
  }
}

class Program {
  #buffers;
  #faults;
  #functions;
  #tensors;
  #failure = null;

  constructor(device, manifest, kernels, state) {
    this.device = device;
    device.lost.then(({ message }) => (this.#failure ??= `The GPU device was lost; load again. ${message}`));
    device.addEventListener("uncapturederror", ({ error }) => (this.#failure ??= error.message));
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    this.#buffers = manifest.buffers.map((size) => device.createBuffer({ size, usage }));
    for (const [number, { bytes }] of parseSafetensors(state)) {
      device.queue.writeBuffer(this.#buffers[number], 0, bytes);
    }
    this.#faults = manifest.faults;
    this.#tensors = new Map(manifest.tensors.map((each) => [each.name, each]));
    this.#functions = new Map(manifest.functions.map((each) => [each.name, this.#bind(each, kernels)]));

    const info = ({ name, dtype, shape }) => ({ ...(name !== undefined && { name }), dtype, shape: [...shape] });
    const signature = ({ inputs, outputs }) => ({ inputs: inputs.map(info), outputs: outputs.map(info) });
    this.tensors = Object.fromEntries(manifest.tensors.map((each) => [each.name, info(each)]));
    this.functions = Object.fromEntries(manifest.functions.map((each) => [each.name, signature(each)]));
    this.metadata = manifest.metadata;
  }

  // Each method submits its work before it first waits, so calls take effect in the order they were made.
  async call(name, ...args) {
    const { inputs, outputs, result, batches, copies } = lookUp(this.#functions, name, "function");
    if (args.length !== inputs.length) {
      const names = inputs.map((each) => each.name).join(", ");
      throw new TypeError(`${name}: takes ${inputs.length} arguments (${names}), not ${args.length}`);
    }
    const words = inputs.map((input, n) => toWords(args[n], input, `${name}: ${input.name}`));
    const [fault, ...results] = await this.#onDevice((queue) => {
      queue.writeBuffer(this.#buffers[FAULT_BUFFER], 0, new Uint8Array(FAULT_BYTES));
      inputs.forEach((input, n) => queue.writeBuffer(this.#buffers[input.buffer], 0, words[n]));
      batches.forEach((batch) => this.#dispatch(batch));
      const ranges = outputs.map((each) => [each.buffer, 0, sizeOf(each) * WORD]);
      // A result may lie in a buffer that the copies overwrite.
      const reading = this.#download([[FAULT_BUFFER, 0, FAULT_BYTES], ...ranges]);
      this.#copy(copies);
      return reading;
    });
    this.#raise(new Uint32Array(fault));
    const arrays = outputs.map(({ dtype }, n) => fromWords(new TYPES[dtype].words(results[n]), dtype));
    return assemble(result, arrays);
  }

  async read(name) {
    const tensor = lookUp(this.#tensors, name, "tensor");
    const { first, span, places } = locate(tensor);
    const [bytes] = await this.#onDevice(() => this.#download([[tensor.buffer, first * WORD, span * WORD]]));
    const words = new Uint32Array(bytes);
    const ordered = places ? places.map((place) => words[place]) : words;
    return fromWords(new TYPES[tensor.dtype].words(ordered.buffer), tensor.dtype);
  }

  write(name, values) {
    const tensor = lookUp(this.#tensors, name, "tensor");
    const words = toWords(values, tensor, name);
    const { first, span, places } = locate(tensor);
    this.#checkDevice();
    const put = (start, data) => this.device.queue.writeBuffer(this.#buffers[tensor.buffer], start * WORD, data);
    if (!places) {
      put(first, words);
    } else if (span === words.length) {
      const stored = new words.constructor(span);
      places.forEach((place, n) => (stored[place] = words[n]));
      put(first, stored);
    } else {
      // The gaps belong to other views, so each run of neighbours is written on its own.
      for (let start = 0, end = 1; end <= places.length; end++) {
        if (places[end] === places[end - 1] + 1) continue;
        put(first + places[start], words.subarray(start, end));
        start = end;
      }
    }
  }

  async save(names = [...this.#tensors.keys()]) {
    const tensors = [...new Set(names)].map((name) => lookUp(this.#tensors, name, "tensor"));
    const arrays = await Promise.all(tensors.map(({ name }) => this.read(name)));
    return toSafetensors(tensors.map((tensor, n) => ({ ...tensor, array: arrays[n] })));
  }

  restore(file) {
    const entries = parseSafetensors(file);
    for (const [name, found] of entries) {
      const { dtype, shape } = lookUp(this.#tensors, name, "tensor");
      const [wanted, given] = [`${TYPES[dtype].stored} [${shape}]`, `${found.dtype} [${found.shape}]`];
      if (given !== wanted || found.bytes.length !== sizeOf(found) * TYPES[dtype].array.BYTES_PER_ELEMENT) {
        throw new RangeError(`${name}: needs ${wanted}, but the file holds ${given} in ${found.bytes.length} bytes`);
      }
    }
    for (const [name, { bytes }] of entries) {
      this.write(name, new TYPES[this.#tensors.get(name).dtype].array(bytes.slice().buffer));
    }
  }

  destroy() {
    this.#failure ??= "This program has been destroyed.";
    this.device.destroy();
  }

  // Buffers and parameters never change, so each dispatch gets its bind group once.
  #bind(entry, kernels) {
    const total = entry.batches.flat().reduce((sum, each) => sum + kernels.get(each.kernel).paramsBytes, 0);
    const uniforms = this.device.createBuffer({ size: total, usage: GPUBufferUsage.UNIFORM, mappedAtCreation: true });
    const words = new Uint32Array(uniforms.getMappedRange());
    let start = 0;
    const bound = ({ kernel, groups, params, bindings }) => {
      const { pipeline, layout, paramsBytes } = kernels.get(kernel);
      words.set(params, start / WORD);
      const resources = [
        { buffer: uniforms, offset: start, size: paramsBytes },
        ...bindings.map(([number, offset, size]) => ({ buffer: this.#buffers[number], offset, size })),
      ];
      start += paramsBytes;
      const entries = resources.map((resource, binding) => ({ binding, resource }));
      return { pipeline, groups, bindGroup: this.device.createBindGroup({ layout, entries }) };
    };
    const batches = entry.batches.map((batch) => batch.map(bound));
    uniforms.unmap();
    return { ...entry, batches };
  }

  #submit(encode) {
    const encoder = this.device.createCommandEncoder();
    encode(encoder);
    this.device.queue.submit([encoder.finish()]);
  }

  #dispatch(batch) {
    this.#submit((encoder) => {
      const pass = encoder.beginComputePass();
      for (const { pipeline, bindGroup, groups } of batch) {
        pass.setPipeline(pipeline);
        pass.setBindGroup(0, bindGroup);
        pass.dispatchWorkgroups(groups);
      }
      pass.end();
    });
  }

  #copy(copies) {
    if (copies.length === 0) return;
    this.#submit((encoder) => {
      for (const [source, target] of copies.map((pair) => pair.map((number) => this.#buffers[number]))) {
        encoder.copyBufferToBuffer(source, 0, target, 0, Math.min(source.size, target.size));
      }
    });
  }

  // An ArrayBuffer for each [buffer, offset, size].
  async #download(ranges) {
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const staging = ranges.map(([, , size]) => this.device.createBuffer({ size, usage }));
    try {
      this.#submit((encoder) => {
        ranges.forEach(([number, offset, size], n) => {
          if (size) encoder.copyBufferToBuffer(this.#buffers[number], offset, staging[n], 0, size);
        });
      });
      await Promise.all(staging.map((buffer) => buffer.mapAsync(GPUMapMode.READ)));
      return staging.map((buffer) => buffer.getMappedRange().slice(0));
    } finally {
      staging.forEach((buffer) => buffer.destroy());
    }
  }

  // WebGPU drops work that fails, so after any failure no buffer can be trusted.
  async #onDevice(work) {
    this.#checkDevice();
    const result = await checked(this.device, () => work(this.device.queue)).catch((error) => {
      this.#failure ??= `The GPU device failed or was lost; load again. ${error.message}`;
    });
    this.#checkDevice();
    return result;
  }

  #checkDevice() {
    if (this.#failure !== null) throw new DeviceError(this.#failure);
  }

  #raise([raised, site, value, limit]) {
    if (raised & 1) throw new RangeError(this.#faults[site].replace("{value}", value | 0).replace("{limit}", limit));
    if (raised) console.warn("overflow: an integer sum or product wrapped around at 32 bits");
  }
}

async function openDevice() {
  if (!globalThis.navigator?.gpu) {
    throw new DeviceError(
      globalThis.isSecureContext === false
        ? "WebGPU is not available, because browsers offer it only to pages from https:// or localhost."
        : "This browser does not support WebGPU. Try a current Chrome, Edge, Firefox or Safari.",
    );
  }
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) {
    throw new DeviceError(
      "WebGPU is not available: the browser offers no GPU. Turn on its hardware acceleration, or try another browser.",
    );
  }
  return adapter.requestDevice();
}

async function fetchFile(base, name) {
  // A cached file might belong to an earlier export.
  const response = await fetch(new URL(name, base), { cache: "no-cache" });
  if (!response.ok) throw new Error(`${name}: the server answered ${response.status} ${response.statusText}`);
  return response;
}

async function compile(device, { file, writable, params_bytes: paramsBytes }, response) {
  const types = ["uniform", ...writable.map((each) => (each ? "storage" : "read-only-storage"))];
  const entries = types.map((type, binding) => ({ binding, visibility: GPUShaderStage.COMPUTE, buffer: { type } }));
  const layout = device.createBindGroupLayout({ entries });
  const module = device.createShaderModule({ label: file, code: await response.text() });
  try {
    const pipeline = await device.createComputePipelineAsync({
      layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
      compute: { module, entryPoint: "main" },
    });
    return { pipeline, layout, paramsBytes };
  } catch (error) {
    const cause = (await module.getCompilationInfo()).messages.find((each) => each.type === "error");
    throw new DeviceError(cause ? `${file}, line ${cause.lineNum}: ${cause.message}` : `${file}: ${error.message}`);
  }
}

// The result of `work`, unless WebGPU refuses something that `work` does before it first waits.
async function checked(device, work) {
  const scopes = ["validation", "out-of-memory", "internal"];
  scopes.forEach((scope) => device.pushErrorScope(scope));
  const result = (async () => work())();
  const [, ...errors] = await Promise.allSettled([result, ...scopes.map(() => device.popErrorScope())]);
  const error = errors.find((each) => each.value);
  if (error) throw new DeviceError(error.value.message);
  return result;
}

function lookUp(entries, name, kind) {
  if (entries.has(name)) return entries.get(name);
  const names = [...entries.keys()];
  const known = names.slice(0, 8).join(", ") + (names.length > 8 ? ", ..." : "");
  throw new RangeError(`there is no ${kind} named ${JSON.stringify(name)}; the export has ${known || "none"}`);
}

function sizeOf({ shape }) {
  return shape.reduce((product, length) => product * length, 1);
}

// The stretch of its buffer that a tensor lies in and, unless it fills that in order, each element's place there.
function locate({ shape, strides, offset }) {
  const size = sizeOf({ shape });
  const isOrdered = shape.every((n, axis) => n === 1 || strides[axis] === sizeOf({ shape: shape.slice(axis + 1) }));
  if (isOrdered || size === 0) return { first: offset, span: size, places: null };
  const reach = (limit) => shape.reduce((sum, length, axis) => sum + limit(0, (length - 1) * strides[axis]), 0);
  const [below, above] = [reach(Math.min), reach(Math.max)];
  const places = new Uint32Array(size).map((_, index) => {
    let place = -below;
    for (let axis = shape.length - 1; axis >= 0; axis--) {
      place += (index % shape[axis]) * strides[axis];
      index = Math.floor(index / shape[axis]);
    }
    return place;
  });
  return { first: offset + below, span: above - below + 1, places };
}

function toWords(values, { dtype, shape }, label) {
  const { array, words } = TYPES[dtype];
  const isElement = (each) => typeof each === "number" || (dtype === "bool" && typeof each === "boolean");
  if (isElement(values)) values = [values];
  if (Array.isArray(values)) {
    for (const each of values) {
      if (!isElement(each)) throw new TypeError(`${label} must be a flat array of numbers, but holds ${kindOf(each)}`);
      if (dtype !== "float32" && array.of(each)[0] !== Number(each)) {
        throw new RangeError(`${label} is ${dtype}, which cannot hold ${each}`);
      }
    }
  } else if (kindOf(values) !== array.name) {
    throw new TypeError(`${label} must be ${array.name} or an array of numbers, not ${kindOf(values)}`);
  }
  const size = sizeOf({ shape });
  if (values.length !== size) {
    throw new RangeError(`${label} has shape [${shape.join(", ")}], so needs ${size} elements, not ${values.length}`);
  }
  if (dtype === "bool") return words.from(values, (each) => (each ? 1 : 0));
  return Array.isArray(values) ? words.from(values) : values;
}

function fromWords(words, dtype) {
  return dtype === "bool" ? Uint8Array.from(words) : words;
}

function kindOf(value) {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

function assemble(tree, outputs) {
  if ("output" in tree) return outputs[tree.output];
  if ("array" in tree) return tree.array.map((each) => assemble(each, outputs));
  if ("object" in tree) return Object.fromEntries(tree.object.map(([key, each]) => [key, assemble(each, outputs)]));
  return tree.value;
}

// [name, {dtype, shape, bytes}] for each tensor.
function parseSafetensors(file) {
  if (!ArrayBuffer.isView(file) && kindOf(file) !== "ArrayBuffer") {
    throw new TypeError(`a safetensors file must be given as ArrayBuffer or Uint8Array, not ${kindOf(file)}`);
  }
  const all = file.buffer ? new Uint8Array(file.buffer, file.byteOffset, file.byteLength) : new Uint8Array(file);
  try {
    const start = 8 + Number(new DataView(all.buffer, all.byteOffset, all.length).getBigUint64(0, true));
    if (start > all.length) throw new Error("its header is longer than the file");
    const { __metadata__, ...header } = JSON.parse(new TextDecoder().decode(all.subarray(8, start)));
    return Object.entries(header).map(([name, { dtype, shape, data_offsets: offsets }]) => {
      if (start + offsets[1] > all.length) throw new Error("it is truncated");
      return [name, { dtype, shape, bytes: all.subarray(start + offsets[0], start + offsets[1]) }];
    });
  } catch (error) {
    throw new RangeError(`not a valid safetensors file: ${error.message}`);
  }
}

function toSafetensors(tensors) {
  // With the widest types first, every tensor is aligned.
  tensors.sort((a, b) => b.array.BYTES_PER_ELEMENT - a.array.BYTES_PER_ELEMENT);
  let end = 0;
  const entries = tensors.map(({ name, dtype, shape, array }) => {
    return [name, { dtype: TYPES[dtype].stored, shape, data_offsets: [end, (end += array.byteLength)] }];
  });
  const metadata = ["__metadata__", { format: "pt", wgtensor_format: "1" }];
  const header = new TextEncoder().encode(JSON.stringify(Object.fromEntries([metadata, ...entries])));
  const padding = " ".repeat((8 - (header.length % 8)) % 8);
  const length = BigUint64Array.of(BigInt(header.length + padding.length));
  const parts = [length, header, padding, ...tensors.map((each) => each.array)];
  return new Blob(parts, { type: "application/octet-stream" });
}

/** A tensor's elements in row-major order: float32, int32, uint32 or bool. A scalar has one. */
export type TensorData = Float32Array | Int32Array | Uint32Array | Uint8Array;

/** The typed array of the tensor's type, a flat array of values that the type can hold, or one such value. */
export type Values = TensorData | readonly number[] | readonly boolean[] | number | boolean;

/** What the Python function returns, with typed arrays for tensors, arrays for tuples and objects for dicts. */
export type Result = TensorData | number | boolean | string | null | Result[] | { [key: string]: Result };

export interface TensorInfo {
  readonly dtype: "float32" | "int32" | "uint32" | "bool";
  readonly shape: readonly number[];
}

export interface NamedTensorInfo extends TensorInfo {
  readonly name: string;
}

export interface FunctionInfo {
  readonly inputs: readonly NamedTensorInfo[];
  /** The tensors in the result, in the order in which they appear. */
  readonly outputs: readonly TensorInfo[];
}

/**
 * An export on the GPU. Methods take effect in the order in which they are called, awaited or not.
 * A wrong type throws TypeError; a wrong name, length or index throws RangeError.
 */
export interface Program {
  readonly functions: Readonly<Record<string, FunctionInfo>>;
  readonly tensors: Readonly<Record<string, NamedTensorInfo>>;
  /** What Python passed as `metadata`. */
  readonly metadata: unknown;
  /** The program's own GPUDevice. */
  readonly device: unknown;

  /** Runs a function. State that it changes, such as weights, carries over to later calls. */
  call<T extends Result = Float32Array>(name: string, ...args: Values[]): Promise<T>;
  /** A copy of a named tensor. */
  read<T extends TensorData = Float32Array>(name: string): Promise<T>;
  /** Replaces all of a named tensor's elements. */
  write(name: string, values: Values): void;
  /** Named tensors, by default all, as a safetensors file. */
  save(names?: Iterable<string>): Promise<Blob>;
  /** Writes each tensor of a safetensors file to its namesake. If any does not fit, nothing changes. */
  restore(file: ArrayBuffer | Uint8Array): void;
  /** Frees the GPU's memory. Later calls throw. */
  destroy(): void;
}

/** WebGPU is missing, a kernel did not compile, memory ran out, or the device was lost. */
export class DeviceError extends Error {}

/** Loads the export in `folder`, which is by default the one that holds this module. */
export function load(folder?: string | URL): Promise<Program>;

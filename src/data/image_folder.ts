// Batches from a folder that has a folder of images for each class.

import { readFile } from "node:fs/promises";
import type { Group } from "../distributed/group.ts";
import { checkPath, type FilePath, ioError, withIo } from "../io/errors.ts";
import { GabbroError } from "../native/error.ts";
import { persistent } from "../ops/create.ts";
import { tensor } from "../ops/mod.ts";
import { type PerAxis, perAxis } from "../ops/window.ts";
import {
  checkArguments,
  checkBoolean,
  checkChoice,
  checkInteger,
  checkList,
  checkNumber,
  checkOptions,
  invalidArgument,
  shown,
} from "../tensor/arguments.ts";
import { type Shape, sizeOf } from "../tensor/layout.ts";
import { teamOf } from "../tensor/share.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { imagesByFolder } from "./image_files.ts";
import { channelsOf, type DecodedImage, pixelsOf } from "./pixels.ts";
import { portionOf } from "./portions.ts";
import { rowNumbers, shuffled } from "./shuffle.ts";

/** Options of {@linkcode imageFolder}. */
export interface ImageFolderOptions {
  /** Turns a file's bytes into pixels. One that works on other threads keeps the event loop free. */
  decode(bytes: Uint8Array, path: string): DecodedImage | Promise<DecodedImage>;
  /** The height and width to which every image is stretched; 256 unless given. */
  size?: PerAxis;
  /** 3 for RGB unless given, or 1 for grey, whatever the files hold. */
  channels?: 1 | 3;
  /** 32 unless given. */
  batchSize?: number;
  /** The share of each class to hold out. The same files always give the same split. */
  validationSplit?: number;
  /** Gives the training images in a new order each epoch. True unless given. */
  shuffle?: boolean;
  /** The classes in the order of their labels, such as another folder's. Those of this one, sorted, unless given. */
  classes?: readonly string[];
  /** For a `fit` with that group: each rank decodes and gives only its own part of each batch. */
  group?: Group;
}

/** Images as bytes `[n, height, width, channels]`, and their classes as i32 `[n]`. It can be read many times. */
export interface ImageBatches extends AsyncIterable<{ x: Tensor; y: Tensor }> {
  /** How many batches there are. */
  readonly length: number;
  /** The path of each image. Without shuffling they come in this order. */
  readonly files: readonly string[];
}

/** What {@linkcode imageFolder} gives. */
export interface ImageFolder {
  /** The name of each label. */
  readonly classes: string[];
  /** For `fit`. */
  readonly training: ImageBatches;
  /** For its `validationData`. Undefined without a `validationSplit`. */
  readonly validation: ImageBatches | undefined;
}

interface Sample {
  readonly file: string;
  readonly label: number;
}

interface Settings {
  readonly decode: ImageFolderOptions["decode"];
  /** Of one image. */
  readonly shape: Shape;
  readonly batchSize: number;
  readonly group: Pick<Group, "rank" | "size">;
}

const op = "imageFolder";
const batchesAhead = 2;
/** Enough to keep a pool of decoding threads busy, and few enough that whole photos fit in memory. */
const filesAtOnce = 8;

async function decoded(file: string, { decode }: Settings): Promise<DecodedImage> {
  const bytes = await withIo(op, `read ${JSON.stringify(file)}`, () => readFile(file));
  try {
    const image = await decode(bytes, file);
    channelsOf(image);
    return image;
  } catch (cause) {
    const reason = bytes.length === 0 ? "it is empty" : cause instanceof Error ? cause.message : String(cause);
    throw new GabbroError("invalid_file", `${op}: cannot decode ${JSON.stringify(file)}: ${reason}`, { cause });
  }
}

async function readImage(file: string, target: Uint8Array, settings: Settings): Promise<void> {
  target.set(await pixelsOf(op, await decoded(file, settings), settings.shape));
}

async function* batchesOf(samples: readonly Sample[], settings: Settings): AsyncGenerator<{ x: Tensor; y: Tensor }> {
  const { shape, batchSize, group } = settings, imageBytes = sizeOf(shape);
  // Each image waits for the one that many before it. A failure thus ends the later work too.
  const lanes = Array<Promise<void>>(filesAtOnce).fill(Promise.resolve());
  let isWanted = true;
  const start = async (first: number) => {
    const whole = samples.slice(first, first + batchSize), batch = whole.slice(...portionOf(whole.length, group));
    const pixels = new Uint8Array(batch.length * imageBytes);
    await Promise.all(batch.map(({ file }, i) => {
      const lane = (first + i) % filesAtOnce, target = pixels.subarray(i * imageBytes, (i + 1) * imageBytes);
      return lanes[lane] = lanes[lane].then(() => isWanted ? readImage(file, target, settings) : undefined);
    }));
    return { pixels, labels: Int32Array.from(batch, ({ label }) => label) };
  };
  const started: ReturnType<typeof start>[] = [];
  try {
    for (let next = 0; next < samples.length || started.length > 0;) {
      for (; next < samples.length && started.length <= batchesAhead; next += batchSize) {
        started.push(start(next));
        // It is awaited in its turn, and until then must not count as unhandled.
        started.at(-1)?.catch(() => {});
      }
      const { pixels, labels } = await (started.shift() as ReturnType<typeof start>);
      yield persistent(() => ({
        x: tensor(pixels, { shape: [labels.length, ...shape], device: "cpu" }),
        y: tensor(labels, { device: "cpu" }),
      }));
    }
  } finally {
    isWanted = false;
  }
}

function imageBatches(samples: readonly Sample[], settings: Settings, shuffles: boolean): ImageBatches {
  const ordered = () => shuffles ? Array.from(shuffled(rowNumbers(samples.length)), (row) => samples[row]) : samples;
  return {
    length: Math.ceil(samples.length / settings.batchSize),
    files: samples.map(({ file }) => file),
    [Symbol.asyncIterator]: () => batchesOf(ordered(), settings),
  };
}

function listImages(root: string): Map<string, string[]> {
  let found;
  try {
    found = imagesByFolder(root);
  } catch (error) {
    throw ioError(op, `list ${JSON.stringify(root)}`, error);
  }
  if (found.size > 0) return found;
  const layout = "it needs a folder for each class, as in cats/1.jpg and dogs/2.png";
  throw invalidArgument(op, `no folder in ${JSON.stringify(root)} holds an image; ${layout}`);
}

/** Rounding carries over from class to class, so that the whole comes to the share too. */
function split(found: Map<string, string[]>, classes: readonly string[], share: number): [Sample[], Sample[]] {
  const training: Sample[] = [], validation: Sample[] = [];
  for (const [name, files] of found) {
    const label = classes.indexOf(name);
    if (label < 0) throw invalidArgument(op, `the folder ${shown(name)} is not among the classes ${shown(classes)}`);
    const due = Math.round((training.length + validation.length + files.length) * share) - validation.length;
    const heldOut = new Set(shuffled(rowNumbers(files.length), 0).subarray(0, Math.min(due, files.length - 1)));
    files.forEach((file, row) => (heldOut.has(row) ? validation : training).push({ file, label }));
  }
  if (share === 0 || validation.length > 0) return [training, validation];
  throw invalidArgument(op, `a validationSplit of ${share} leaves none of ${training.length} images to validate on`);
}

/**
 * Labelled images for `fit`, from a folder that has a folder for each class. Files are listed now, and decoded a few
 * batches ahead of their use. Hidden files, other files and folders without images are passed over.
 *
 * @example
 * ```ts ignore
 * const decode = (bytes: Uint8Array) => jpeg.decode(bytes, { useTArray: true });
 * const { classes, training, validation } = gb.imageFolder("flowers", { size: 160, decode, validationSplit: 0.2 });
 * await model.fit(training, { epochs: 5, validationData: validation });
 * ```
 */
export function imageFolder(
  path: FilePath,
  options: ImageFolderOptions & { validationSplit: number },
): ImageFolder & { validation: ImageBatches };
/** Without a split, all the images are for training. */
export function imageFolder(path: FilePath, options: ImageFolderOptions): ImageFolder;
export function imageFolder(path: FilePath, options: ImageFolderOptions): ImageFolder {
  checkArguments(op, arguments, 2);
  checkOptions(op, options, [
    ...["decode", "size", "channels", "batchSize"] as const,
    ...["validationSplit", "shuffle", "classes", "group"] as const,
  ]);
  const { decode, size = 256, channels = 3, batchSize = 32, validationSplit = 0, shuffle = true } = options;
  if (typeof decode !== "function") {
    throw invalidArgument(
      op,
      `decode must be a function from a file's bytes to { data, width, height }, not ${shown(decode)}`,
    );
  }
  const shape = [...perAxis(op, "size", size, 2), checkChoice(op, "channels", channels, [1, 3])];
  const group = teamOf(op, options.group)?.link ?? { rank: 0, size: 1 };
  const settings = { decode, shape, group, batchSize: checkInteger(op, "batchSize", batchSize, 1) };
  checkBoolean(op, "shuffle", shuffle);
  if (checkNumber(op, "validationSplit", validationSplit, 0, 1) === 1) {
    throw invalidArgument(op, "a validationSplit of 1 leaves no image to train on");
  }
  const found = listImages(checkPath(op, path));
  const classes = [...checkList(op, "classes", options.classes ?? [...found.keys()])];
  const [training, validation] = split(found, classes, validationSplit);
  return {
    classes,
    training: imageBatches(training, settings, shuffle),
    validation: validationSplit > 0 ? imageBatches(validation, settings, false) : undefined,
  };
}

import { test } from "node:test";
import { assert, assertEquals } from "@std/assert";
import * as gb from "gabbro";
import { assertClose, assertFails, flat } from "../support/close.ts";
import { deviceTest } from "../support/each_device.ts";
import { numbers, readFixtures } from "../support/fixtures.ts";

const { layers } = gb, training = { training: true };
const copies = (image, count) => gb.tensor(image).unsqueeze(-1).broadcastTo([count, image.length, image[0].length, 1]);
const distinct = (y) => [...new Set(y.toArray().map((image) => image.flat(2).join("")))].sort();

test("each image gets a flip of its own", () => {
  const x = copies([[1, 2], [3, 4]], 200);
  assertEquals(distinct(layers.randomFlip({ mode: "horizontal" }).apply(x, training)), ["1234", "2143"]);
  assertEquals(distinct(layers.randomFlip({ mode: "vertical" }).apply(x, training)), ["1234", "3412"]);
  assertEquals(distinct(layers.randomFlip().apply(x, training)), ["1234", "2143", "3412", "4321"]);
});

test("a crop reaches every place in training, and is otherwise the middle", () => {
  const x = copies([[1, 2, 3], [4, 5, 6], [7, 8, 9]], 200), crop = layers.randomCrop({ height: 1, width: 2 });
  assertEquals(distinct(crop.apply(x, training)), ["12", "23", "45", "56", "78", "89"]);
  assertEquals(distinct(crop.apply(x)), ["45"]);
  const shift = layers.randomCrop({ padding: [0, 1] });
  assertEquals(distinct(shift.apply(x, training)), ["012045078", "123456789", "230560890"]);
  assertFails(() => layers.randomCrop({ height: 4 }).apply(x), "shape_mismatch", /does not fit/);
});

test("a rotation follows Keras", () => {
  const shape = [1, 4, 5, 1], x = gb.tensor(numbers(1, { shape }), { shape });
  for (const { fillMode, rotated } of readFixtures("training").filter((each) => each.rotated)) {
    assertClose(layers.randomRotation({ factor: [0.1, 0.1], fillMode }).apply(x, training), rotated, 1e-5, fillMode);
  }
});

test("each change of colour follows its definition", () => {
  const pixels = [[200, 0, 0], [10, 90, 50], [30, 30, 30]], x = gb.tensor([[pixels]], { dtype: "u8" });
  const grey = ([red, green, blue]) => 0.299 * red + 0.587 * green + 0.114 * blue;
  const mean = pixels.reduce((sum, pixel) => sum + grey(pixel) / 3, 0);
  const origins = { brightness: () => 0, contrast: () => mean, saturation: grey };
  for (let seed = 0; seed < 6; seed++) {
    const afresh = (fn) => (gb.seed(seed), fn()), draw = afresh(() => gb.rand([1]).item()) * 2 - 1;
    const changed = (options) => afresh(() => layers.randomColor(options).apply(x, training));
    for (const [name, origin] of Object.entries(origins)) {
      const expected = pixels.flatMap((pixel) => pixel.map((value) => value + (value - origin(pixel)) * draw * 0.9));
      assertClose(changed({ [name]: 0.9 }), expected, 1e-4, name);
      const clamped = expected.map((value) => Math.max(0, Math.min(255, value)));
      assertClose(changed({ [name]: 0.9, valueRange: [0, 255] }), clamped, 1e-4, name);
    }
    // The hexagon of hues, from red. The second pixel lies halfway from green to cyan.
    const colourAt = (sixths, low, high) => {
      const place = (sixths + 6) % 6, up = low + (high - low) * (place % 1), down = high + low - up;
      const sides = [[high, up, low], [down, high, low], [low, high, up], [low, down, high], [up, low, high], [
        high,
        low,
        down,
      ]];
      return sides[Math.floor(place)];
    };
    assertClose(
      changed({ hue: 0.5 }),
      [...colourAt(3 * draw, 0, 200), ...colourAt(2.5 + 3 * draw, 10, 90), 30, 30, 30],
      1e-4,
    );
  }
});

deviceTest("augmentation draws afresh in a jitted step, and changes nothing outside training", () => {
  const all = gb.sequential([
    layers.randomFlip(),
    layers.randomCrop({ padding: 1 }),
    layers.randomRotation({ factor: 0.2 }),
    layers.randomColor({ contrast: 0.3, hue: 0.1 }),
  ]);
  const x = gb.rand([4, 5, 6, 3]).mul(255).cast("u8"), step = gb.jit((x) => all.apply(x, training));
  assertEquals(flat(gb.jit((x) => all.apply(x))(x)), flat(x));
  assert(String(flat(step(x))) !== String(flat(step(x))));
  assertEquals(step.traces, 1);
});

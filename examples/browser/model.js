// Runs a file from `nestling export --format onnx` on ImageData.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

export async function load(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(`${address} gives HTTP status ${response.status}.`);
  const file = new Uint8Array(await response.arrayBuffer());
  const metadata = readMetadata(file);
  const [classes, names, height, width] =
    ["classes", "label_names", "height", "width"].map((key) => JSON.parse(metadata[key]));
  const session = await ort.InferenceSession.create(file);

  async function classify(photo) {
    const image = new ort.Tensor("uint8", resize(photo, width, height), [1, height, width, 3]);
    const { probabilities, label, labels, unknown, review } = await session.run({ image });
    return {
      probabilities: classes.map((name, at) => [name, probabilities.data[at]]),
      label: names[label.data[0]],
      labels: labels && names.filter((_, at) => labels.data[at]), // Only a model of tags has these.
      unknown: Boolean(unknown.data[0]),
      review: Boolean(review.data[0]),
    };
  }
  return { metadata, classify };
}

// RGB bytes by Pillow's antialiased bicubic filter, which the model learnt from. A canvas resizes otherwise.
export function resize({ data, width, height }, newWidth, newHeight) {
  return resizeRows(resizeRows(data, 4, width, height, newWidth), 3, height, newWidth, newHeight);
}

// The result is transposed, so that a second call resizes the columns.
function resizeRows(pixels, channels, length, rows, newLength) {
  const cubic = (x) => (x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0);
  const result = new Uint8ClampedArray(newLength * rows * 3);
  const scale = length / newLength, reach = Math.max(scale, 1);
  for (let to = 0; to < newLength; to++) {
    const centre = (to + 0.5) * scale, first = Math.max(Math.round(centre - 2 * reach), 0);
    const count = Math.min(Math.round(centre + 2 * reach), length) - first;
    const weights = Array.from({ length: count }, (_, at) => cubic(Math.abs(first + at + 0.5 - centre) / reach));
    const total = weights.reduce((a, b) => a + b);
    for (let row = 0; row < rows; row++) {
      for (let channel = 0; channel < 3; channel++) {
        let sum = 0;
        for (let at = 0; at < count; at++) sum += weights[at] * pixels[(row * length + first + at) * channels + channel];
        result[(to * rows + row) * 3 + channel] = Math.round(sum / total);
      }
    }
  }
  return new Uint8Array(result.buffer);
}

// ONNX Runtime Web does not give a model's metadata, which is field 14 of the file's protocol buffer.
function readMetadata(file) {
  const entries = [...fields(file)].filter(([number]) => number === 14);
  const texts = (entry) => [...fields(entry)].map(([, bytes]) => new TextDecoder().decode(bytes));
  return Object.fromEntries(entries.map(([, entry]) => texts(entry)));
}

function* fields(bytes) {
  let at = 0;
  const varint = () => (bytes[at] < 128 ? bytes[at++] : bytes[at++] - 128 + 128 * varint());
  while (at < bytes.length) {
    const tag = varint(), value = varint();
    if (tag % 8 === 2) yield [tag >> 3, bytes.subarray(at, (at += value))];
  }
}

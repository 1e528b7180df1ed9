// Shows a file if it is an image. A canvas runs nothing that the file holds.

import { html } from "./dom.js";

const LONGEST_SIDE = 1000;

/** Resolves to the canvas and the image's own size, or to null. */
export async function picture(file) {
  const image = await createImageBitmap(file).catch(() => null);
  if (!image) return null;
  const { width, height } = image;
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  const canvas = html("canvas", {
    width: Math.ceil(width * scale), height: Math.ceil(height * scale), role: "img", "aria-label": file.name ?? "An image",
  });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  image.close();
  return { canvas, width, height };
}

export const fromBase64 = (text) => Uint8Array.from(atob(text), (each) => each.charCodeAt(0));

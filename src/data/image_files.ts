// Finds the images in a folder as people keep it: among notes, thumbnails, links and what operating systems leave.

import { type Dirent, readdirSync, realpathSync, statSync } from "node:fs";
import { join } from "node:path";

const imageName = /\.(jpe?g|jfif|png|gif|bmp|webp|tiff?|avif|hei[cf]|p[gpn]m)$/i;
/** Also the folders in which macOS's archives and Synology's disks keep files that are named like the images. */
const hiddenName = /^(\.|__MACOSX$|@eaDir$)/;

function isFolder(parent: string, entry: Dirent): boolean {
  if (!entry.isSymbolicLink()) return entry.isDirectory();
  return statSync(join(parent, entry.name), { throwIfNoEntry: false })?.isDirectory() ?? false;
}

/** In one order on every system and in every locale. */
function visibleEntries(folder: string): Dirent[] {
  return readdirSync(folder, { withFileTypes: true }).filter(({ name }) => !hiddenName.test(name))
    .sort((a, b) => a.name < b.name ? -1 : 1);
}

/** `seen` keeps a link to a folder above from being followed. */
function imagesUnder(folder: string, seen: Set<string>): string[] {
  const real = realpathSync(folder);
  if (seen.has(real)) return [];
  seen.add(real);
  return visibleEntries(folder).flatMap((entry) => {
    const path = join(folder, entry.name);
    return isFolder(folder, entry) ? imagesUnder(path, seen) : imageName.test(entry.name) ? [path] : [];
  });
}

/** The images at any depth in each folder directly under `root` that has any, by that folder's name. */
export function imagesByFolder(root: string): Map<string, string[]> {
  const found = visibleEntries(root).filter((entry) => isFolder(root, entry))
    .map(({ name }) => [name, imagesUnder(join(root, name), new Set([realpathSync(root)]))] as const);
  return new Map(found.filter(([, files]) => files.length > 0));
}

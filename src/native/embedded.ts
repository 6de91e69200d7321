/** A native library as a package carries it. */
export interface EmbeddedLibrary {
  /** The SHA-256 of the library itself, in hex. */
  readonly sha256: string;
  /** All the package's libraries end to end, compressed with Brotli, in base64. */
  readonly data: string;
  /** Where this one lies among their bytes. */
  readonly start: number;
  readonly end: number;
}

/** The libraries by platform, such as "linux-x64". The sources hold none: `deno task package` fills this in. */
export const embedded: Readonly<Record<string, EmbeddedLibrary>> = {};

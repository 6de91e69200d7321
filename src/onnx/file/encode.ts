import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import type { Message, Scalar } from "./schema.ts";

const scalars: Record<Scalar, readonly [WireType, "string" | "bytes" | "int64" | "float"]> = {
  string: [WireType.LengthDelimited, "string"],
  bytes: [WireType.LengthDelimited, "bytes"],
  floatBytes: [WireType.LengthDelimited, "bytes"],
  doubleBytes: [WireType.LengthDelimited, "bytes"],
  varintBytes: [WireType.LengthDelimited, "bytes"],
  number: [WireType.Varint, "int64"],
  int64: [WireType.Varint, "int64"],
  float: [WireType.Bit32, "float"],
};

/** The reverse of `decode`. */
export function encode(message: Message, proto: object): Uint8Array {
  const writer = new BinaryWriter();
  write(writer, message, proto);
  return writer.finish();
}

function write(writer: BinaryWriter, message: Message, proto: object): void {
  for (const number in message) {
    const [name, kind, presence] = message[number], given: unknown = Reflect.get(proto, name);
    if (given === undefined || (!presence && (given === "" || given === 0n || Object.is(given, 0)))) continue;
    for (const value of presence === "repeated" ? given as never[] : [given as never]) {
      if (typeof kind === "string") writer.tag(Number(number), scalars[kind][0])[scalars[kind][1]](value);
      else {
        write(writer.tag(Number(number), WireType.LengthDelimited).fork(), kind, value);
        writer.join();
      }
    }
  }
}

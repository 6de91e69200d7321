// All of a vocabulary's tokens by their bytes, so that one walk finds those which a grammar allows.

import { setImmediate } from "node:timers/promises";
import type { Automaton, State } from "./automaton.ts";

/** A node is these four numbers. Zero is no node, and -1 no token. */
const [byteField, childField, siblingField, tokenField, nodeSize] = [0, 1, 2, 3, 4];
const tokensBetweenPauses = 4096;

export class TokenTrie {
  #nodes = new Int32Array(1024).fill(-1, tokenField, nodeSize);
  #end = nodeSize;
  /** For each token, another that has the same bytes, or -1. */
  readonly #twins: Int32Array;

  private constructor(size: number) {
    this.#twins = new Int32Array(size);
  }

  /** A token with no bytes is never allowed. The event loop goes on meanwhile. */
  static async of(size: number, bytesOf: (id: number) => Uint8Array): Promise<TokenTrie> {
    const trie = new TokenTrie(size);
    for (let id = 0; id < size; id++) {
      if ((id + 1) % tokensBetweenPauses === 0) await setImmediate();
      const node = bytesOf(id).reduce((parent, byte) => trie.#child(parent, byte), 0);
      trie.#twins[id] = trie.#nodes[node + tokenField];
      trie.#nodes[node + tokenField] = id;
    }
    trie.#nodes = trie.#inOrder();
    return trie;
  }

  #child(parent: number, byte: number): number {
    const first = this.#nodes[parent + childField];
    for (let node = first; node > 0; node = this.#nodes[node + siblingField]) {
      if (this.#nodes[node + byteField] === byte) return node;
    }
    if (this.#end === this.#nodes.length) {
      const grown = new Int32Array(2 * this.#end);
      grown.set(this.#nodes);
      this.#nodes = grown;
    }
    this.#nodes.set([byte, 0, first, -1], this.#end);
    this.#nodes[parent + childField] = this.#end;
    return (this.#end += nodeSize) - nodeSize;
  }

  /** A copy with the nodes in the order of a walk, which then reads memory from start to end. */
  #inOrder(): Int32Array<ArrayBuffer> {
    const nodes = this.#nodes, copy = new Int32Array(this.#end);
    const pending: [node: number, link: number][] = [[0, -1]];
    for (let at = 0; pending.length > 0; at += nodeSize) {
      const [node, link] = pending.pop()!;
      if (link >= 0) copy[link] = at;
      copy[at + byteField] = nodes[node + byteField];
      copy[at + tokenField] = nodes[node + tokenField];
      for (const field of [siblingField, childField]) {
        if (nodes[node + field]) pending.push([nodes[node + field], at + field]);
      }
    }
    return copy;
  }

  /** A bit for each token, which is set if all its bytes may come in this state. */
  allowed(automaton: Automaton, start: State): Int32Array {
    const nodes = this.#nodes, twins = this.#twins, mask = new Int32Array(Math.ceil(twins.length / 32));
    // Where to go on from, once the nodes below are done.
    const siblings: number[] = [], states: State[] = [];
    for (let node = nodes[childField], state = start; node > 0;) {
      const byte = nodes[node + byteField], known = state.successors[byte];
      const next = known === undefined ? automaton.after(state, byte) : known;
      const child = next ? nodes[node + childField] : 0, sibling = nodes[node + siblingField];
      if (next) { for (let id = nodes[node + tokenField]; id >= 0; id = twins[id]) mask[id >> 5] |= 1 << id; }
      if (child > 0) {
        if (sibling > 0) {
          siblings.push(sibling);
          states.push(state);
        }
        node = child;
        state = next!;
      } else if (sibling > 0) node = sibling;
      else {
        node = siblings.pop() ?? 0;
        state = states.pop()!;
      }
    }
    return mask;
  }
}

/** Draws the calls of `rlm_query` in their boxes. Many calls of one turn share one box, with a row for each. */

import { contentText, type Message } from "@earendil-works/pi-ai";

import { Box, type Component, truncateToWidth } from "@earendil-works/pi-tui";
import type { Handles } from "../host/handles.ts";
import type { CallView, Line } from "../host/protocol.d.ts";
import type { CallArguments, Calls, ResultArguments } from "./calls.ts";
import { cached, layOut } from "./layout.ts";

/** From this many calls on, a turn has one box. */
const MANY = 4;
const NOTHING: Component = { render: () => [], invalidate: () => {} };

interface Call {
  heading: CallArguments;
  result?: ResultArguments;
}

/** The calls of one answer, by their ids. */
interface Turn {
  ids: string[];
  calls: Map<string, Call>;
  /** Counts the changes of its calls. */
  version: number;
}

export class Turns {
  private readonly parts: Handles<"ctx" | "core"> & { calls: Calls };
  /** By the id of each of their calls. */
  private readonly turns = new Map<string, Turn>();
  private entriesRead = 0;

  constructor(parts: Turns["parts"]) {
    this.parts = parts;
  }

  /** Notes which calls belong together. The message may be half streamed. */
  note({ role, content }: Pick<Message, "role" | "content">): void {
    if (role !== "assistant" || !Array.isArray(content)) return;
    const ids = content.flatMap((part) => (part.type === "toolCall" && part.name === "rlm_query" ? part.id : []));
    const turn = this.turns.get(ids[0]) ?? { ids, calls: new Map(), version: 0 };
    if (turn.ids.length !== ids.length) [turn.ids, turn.version] = [ids, turn.version + 1];
    for (const id of ids) {
      for (const entry of this.turns.get(id)?.calls ?? []) turn.calls.set(...entry);
      this.turns.set(id, turn);
    }
  }

  /** All is drawn here, since the box has to hold the result too. */
  heading(...heading: CallArguments): Component {
    const { toolCallId: id, expanded } = heading[2];
    const [own, call] = [this.turnOf(id), this.turnOf(id).calls.get(id)];
    own.calls.set(id, { ...call, heading });
    own.version += 1;
    let drawn: { of: unknown; box: Component } | undefined;
    return {
      render: (width) => {
        const turn = this.turnOf(id);
        const isShared = !expanded && turn.ids.length >= MANY;
        if (isShared && id !== turn.ids[0]) return [];
        const of = isShared ? turn.version : turn.calls.get(id);
        if (!drawn || drawn.of !== of)
          drawn = { of, box: isShared ? this.sharedBox(turn, heading) : this.ownBox(of as Call) };
        return drawn.box.render(width);
      },
      invalidate: () => {
        drawn = undefined;
      },
    };
  }

  result(...result: ResultArguments): Component {
    const { toolCallId: id } = result[3];
    const [turn, call] = [this.turnOf(id), this.turnOf(id).calls.get(id)];
    if (call) turn.calls.set(id, { ...call, result });
    turn.version += 1;
    this.parts.calls.noteDrawn(...result);
    return NOTHING;
  }

  private turnOf(id: string): Turn {
    const entries = this.turns.has(id) ? [] : this.parts.ctx.sessionManager.getEntries().slice(this.entriesRead);
    for (const entry of entries) if (entry.type === "message") this.note(entry.message as Message);
    this.entriesRead += entries.length;
    return this.turns.getOrInsert(id, { ids: [id], calls: new Map(), version: 0 });
  }

  private box(calls: (Call | undefined)[], [, theme, { outputPad }]: CallArguments, children: Component[]): Component {
    const isPending = calls.some((call) => call?.result?.[1].isPartial ?? true);
    const hasFailed = calls.every((call) => call?.result?.[3].isError);
    const box = new Box(outputPad, 1, (text) =>
      theme.bg(isPending ? "toolPendingBg" : hasFailed ? "toolErrorBg" : "toolSuccessBg", text),
    );
    for (const child of children) box.addChild(child);
    return box;
  }

  private ownBox(call: Call): Component {
    const { calls } = this.parts;
    return this.box([call], call.heading, [
      calls.heading("rlm_query", ...call.heading),
      ...(call.result ? [calls.result(...call.result)] : []),
    ]);
  }

  private sharedBox(turn: Turn, first: CallArguments): Component {
    const calls = turn.ids.map((id) => turn.calls.get(id));
    const draw = (width: number): string[] => {
      const views = calls.map((call) => (call?.result?.[0].details ?? {}) as Partial<CallView>);
      const states = calls.map((call, index) => {
        const { prompt, name } = (call?.heading[0] ?? {}) as Record<string, unknown>;
        const refusal = call?.result?.[3].isError
          ? contentText(call.result[0].content, " ").slice(0, 300).toWellFormed()
          : null;
        return {
          status: views[index].status ?? null,
          rows: views[index].brief ?? [],
          task: String(name ?? prompt ?? "")
            .slice(0, 300)
            .toWellFormed(),
          refusal,
        };
      });
      const lines: Line[] = this.parts.core.viewTurn(JSON.stringify(states));
      return [
        ...layOut(lines, width, first[1]),
        truncateToWidth(first[2].keyHint("app.tools.expand", "for the answers"), width),
      ];
    };
    return this.box(calls, first, [cached(draw)]);
  }
}

import { createContext, use } from "react";

/** What all rows of one timeline share. An action that is absent is not offered. */
export interface Scene {
  /** The session's route, with its last slash. */
  route: string;
  /** The session's own id, or the sub-agent's. */
  log: string;
  isSubAgent: boolean;
  isLive: boolean;
  browse?: (step: number) => void;
  fork?: (step: number) => void;
  rewind?: (step: number) => void;
  onToggle?: () => void;
}

export const SceneContext = createContext<Scene | null>(null);

export function useScene(): Scene {
  const scene = use(SceneContext);
  if (!scene) throw new Error("a row of the timeline needs a scene");
  return scene;
}

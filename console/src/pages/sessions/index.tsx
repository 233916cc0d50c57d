import "./sessions.css";

import type { ReactNode } from "react";
import { useRoute } from "wouter";

import { SessionList } from "./SessionList";
import { SessionPage } from "./SessionPage";

export default function Sessions(): ReactNode {
  const [, given] = useRoute("/sessions/:id/:tab?");
  return given ? <SessionPage key={given.id} id={given.id} tab={given.tab} /> : <SessionList />;
}

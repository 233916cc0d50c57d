/** The shared components. Those that draw a sandbox's or a model's text are in ../text. */

import "./ui.css";

export { Badge, type Tone } from "./Badge";
export { Boundary } from "./Boundary";
export { Button } from "./Button";
export { Copyable } from "./Copyable";
export { Dialog, FormDialog } from "./Dialog";
export { Discard } from "./Discard";
export { type Draft, draftsNamed, useDraft } from "./drafts";
export { Editor } from "./Editor";
export { Facts } from "./Facts";
export { Checkbox, Field, Form } from "./Field";
export { Page, useTitle } from "./Page";
export { useShortcuts } from "./shortcuts";
export { Empty, ErrorNote, Failed, Loaded, Loading, More, Note } from "./states";
export { StepLink, stepAddress } from "./StepLink";
export { type Column, Table } from "./Table";
export { Segmented, Tabs } from "./Tabs";
export { Time } from "./Time";
export { toast, toastError, Toasts } from "./Toasts";

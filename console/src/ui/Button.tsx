import { LoaderCircle, type LucideIcon } from "lucide-react";
import type { ComponentProps, ReactNode } from "react";

interface Props extends ComponentProps<"button"> {
  kind?: "plain" | "primary" | "danger" | "quiet";
  small?: boolean;
  icon?: LucideIcon;
  /** The name of a button that has only an icon. */
  label?: string;
  busy?: boolean;
}

export function Button(props: Props): ReactNode {
  const { kind = "plain", small, icon, label, busy, disabled, children, ...rest } = props;
  const Icon = busy ? LoaderCircle : icon;
  return (
    <button
      type="button"
      className="button"
      data-kind={kind}
      data-small={small || undefined}
      data-square={children === undefined || undefined}
      aria-label={label}
      title={label}
      disabled={disabled || busy}
      {...rest}
    >
      {Icon && <Icon size={small ? 14 : 15} className={busy ? "spin" : undefined} aria-hidden />}
      {children}
    </button>
  );
}

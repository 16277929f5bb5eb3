import { CircleAlert, Clock, FileText, type LucideIcon } from "lucide-react";
import type { ComponentProps, KeyboardEvent, ReactNode } from "react";

type IconButtonProps = { icon: LucideIcon; label: string } & ComponentProps<"button">;

export function IconButton({ icon: Icon, label, className = "", ...rest }: IconButtonProps) {
  return (
    <button type="button" className={`icon ${className}`} aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}

export function Notice({
  role,
  text,
  children,
}: {
  role: "alert" | "status";
  text: string;
  children?: ReactNode;
}) {
  return (
    <div className="notice" role={role}>
      {role === "alert" ? <CircleAlert /> : <Clock />}
      <span>{text}</span>
      {children}
    </div>
  );
}

export function FileChip({ name = "File", children }: { name?: string; children?: ReactNode }) {
  return (
    <span className="file">
      <FileText />
      <span className="clipped">{name}</span>
      {children}
    </span>
  );
}

export function submitOnEnter(event: KeyboardEvent<HTMLTextAreaElement>): void {
  if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
  event.preventDefault();
  event.currentTarget.form?.requestSubmit();
}

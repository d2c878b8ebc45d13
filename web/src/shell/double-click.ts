/**
 * The first click of a double click can remove its button, or open a dialog. The second must not
 * then press whatever has come to be under the pointer.
 */
export function guardDoubleClicks() {
  let first: Element | null = null;
  const onClick = (event: MouseEvent) => {
    const control = (event.target as Element).closest("button, a");
    if (event.detail === 1) first = control;
    if (event.detail < 2 || !control || control === first) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", onClick, { capture: true });
}

// The timeline's scale. A long pause is folded, or a day of waiting would leave no room for the work.

const CLOCK_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
/** The most of the track's width that one fold takes, and that they take together. */
const FOLD = 0.07, ALL_FOLDS = 0.35;

/** The stretches of time in which no process had the run. */
const pausesUntil = (now) =>
  run.pauses.map(([since, until]) => ({ since, until: until ?? now })).filter(({ since, until }) => until > since);
const lengthOf = (stretches) => sum(stretches, ({ since, until }) => until - since);

/** `at` gives a time's place on the track, from 0 to 1. */
function clockOf(begin, end) {
  const pauses = pausesUntil(end).filter(({ since, until }) => since >= begin && until <= end);
  const atWork = end - begin - lengthOf(pauses);
  const folds = pauses.filter(({ since, until }) => until - since > Math.max(atWork / 4, 1));
  const foldWidth = Math.min(FOLD, ALL_FOLDS / folds.length);
  const perSecond = (1 - foldWidth * folds.length) / Math.max(end - begin - lengthOf(folds), 0.01);

  const stretches = [];
  let since = begin, left = 0;
  function extend(until, isFold) {
    const width = isFold ? foldWidth : (until - since) * perSecond;
    stretches.push({ since, until, left, width, isFold });
    [since, left] = [until, left + width];
  }
  for (const fold of folds) {
    extend(fold.since, false);
    extend(fold.until, true);
  }
  extend(end, false);

  function at(time) {
    const { since, until, left, width } = stretches.find((stretch) => time <= stretch.until) ?? stretches.at(-1);
    return left + width * clamp((time - since) / (until - since || 1), 0, 1);
  }

  /** After a fold, the ticks count from its end. */
  function labels(pixels) {
    const count = Math.max(pixels / 80, 1), length = 1 / perSecond;
    const times = ticks(length, count, length / count > 10 ? CLOCK_STEPS : []);
    return stretches.flatMap(({ since, until, left, width, isFold }, index) => {
      const style = { left: percent(left), width: percent(width) };
      if (isFold) return el("span", { class: "fold", style }, width * pixels > 40 && duration(until - since));
      const fits = (time) => (time || !index) && (width - time * perSecond) * pixels > 36;
      return times.filter(fits).map((time) =>
        el("span", { style: { left: percent(left + time * perSecond) } }, index > 0 && "+", duration(time)));
    });
  }

  return { at, labels, folds: stretches.filter((stretch) => stretch.isFold) };
}

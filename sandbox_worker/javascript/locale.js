// Sorting and number formats as in en-US, whatever locale is asked for, so that every machine agrees.
(function () {
  'use strict'
  // Unicode's default order of ASCII marks, all of which come before digits and letters.
  const MARKS = '\t\n\v\f\r _-,;:!?.\'"()[]{}@*/\\&#%`^+<=>|~$'
  const SPELLED_OUT = { ß: 'ss', æ: 'ae', œ: 'oe', ø: 'o\u0338', ł: 'l\u0335', đ: 'd\u0335' }
  const CURRENCIES = { USD: '$', EUR: '€', GBP: '£', JPY: '¥' }
  const order = (a, b) => (a < b ? -1 : a > b ? 1 : 0)

  // Three strings to compare in turn: letters, accents, case.
  function sortKeys(text, numeric) {
    let decomposed = text.normalize('NFD')
    if (numeric) decomposed = decomposed.replace(/\d+/g, digits => digits.padStart(40, '0'))
    const accented = decomposed.toLowerCase().replace(/[ßæœøłđ]/g, letter => SPELLED_OUT[letter])
    const letters = accented.replace(/[\u0300-\u036f]/g, '').replace(/[^a-z0-9\x7f-\uffff]/g,
      mark => String.fromCharCode(MARKS.indexOf(mark) + 1))
    const cases = () => decomposed.replace(/(\p{Lu})|[^]/gu, (_, upper) => (upper ? '1' : '0'))
    return [letters, () => accented.replace(/[^\u0300-\u036f]/g, ' '), cases]
  }

  function compare(a, b, { numeric = false, sensitivity = 'variant' } = {}) {
    const [left, right] = [sortKeys(a, numeric), sortKeys(b, numeric)]
    return order(left[0], right[0])
      || (['accent', 'variant'].includes(sensitivity) ? order(left[1](), right[1]()) : 0)
      || (['case', 'variant'].includes(sensitivity) ? order(left[2](), right[2]()) : 0)
  }

  // Rounds the number as it is written, so 1.005 gives 1.01, unlike toFixed().
  function digitsOf(size, places) {
    const [mantissa, exponent = 0] = String(size).split('e')
    const [whole, fraction = ''] = mantissa.split('.')
    const shift = Number(exponent) + places - fraction.length
    const scale = 10n ** BigInt(Math.abs(shift))
    const digits = BigInt(whole + fraction)
    return shift >= 0 ? digits * scale : (digits + scale / 2n) / scale
  }

  function formatNumber(number, options = {}) {
    const { style, currency, useGrouping = true } = options
    if (Number.isNaN(number)) return 'NaN'
    const sign = number < 0 ? '-' : ''
    const size = number < 0 ? -number : number
    if (size === Infinity) return `${sign}∞`
    const cents = currency === 'JPY' ? 0 : 2
    const [usualLeast, usualMost] = { currency: [cents, cents], percent: [0, 0] }[style] ?? [0, 3]
    const most = options.maximumFractionDigits ?? Math.max(usualMost, options.minimumFractionDigits ?? 0)
    const least = options.minimumFractionDigits ?? Math.min(usualLeast, most)
    const digits = String(digitsOf(size, most + (style === 'percent' ? 2 : 0))).padStart(most + 1, '0')
    const whole = digits.slice(0, digits.length - most).padStart(options.minimumIntegerDigits ?? 1, '0')
    const fraction = digits.slice(digits.length - most).replace(/0+$/, '').padEnd(least, '0')
    const text = (useGrouping ? whole.replace(/\B(?=(\d{3})+$)/g, ',') : whole) + (fraction && `.${fraction}`)
    if (style === 'currency') return `${sign}${CURRENCIES[currency] ?? `${currency}\u00a0`}${text}`
    return `${sign}${text}${style === 'percent' ? '%' : ''}`
  }

  const Intl = {
    Collator: function (locales, options) {
      return { compare: (a, b) => compare(String(a), String(b), options) }
    },
    NumberFormat: function (locales, options) {
      return { format: number => formatNumber(typeof number === 'bigint' ? number : Number(number), options) }
    },
  }
  return { compare, formatNumber, Intl }
})

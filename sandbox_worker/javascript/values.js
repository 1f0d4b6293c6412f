// Values as text: arguments of calls, results, log lines and errors. A missing `await` never passes silently.
(function (host) {
  'use strict'
  const { Array, Error, Map, Promise, RangeError, Set, String, TypeError } = globalThis
  const { stringify } = JSON
  let serializing = false

  function refusePromise() {
    throw new TypeError('a promise was used as a value: add `await` before the call that made it')
  }
  Object.defineProperties(Promise.prototype, {
    toString: { value: refusePromise, writable: true, configurable: true },
    toJSON: { value() { return serializing ? this : refusePromise() }, writable: true, configurable: true },
    [Symbol.iterator]: { value: refusePromise, writable: true, configurable: true },
  })

  // Only a name that a promise lacks gets this far. One that its result would have is an error. Any other
  // is only a warning, as a script may keep a mark of its own on a promise.
  const RESULT_KEY = /^(\d+|length|code|stdout|stderr|branch|commit|changedFiles|merged|rejected|answer|votes)$/
  const promisedKeys = new WeakMap()
  Object.setPrototypeOf(Promise.prototype, new Proxy({}, {
    get(plain, key, promise) {
      if (typeof key === 'symbol' || key in plain) return Reflect.get(plain, key, promise)
      const advice = `\`${key}\` was read from a promise: add \`await\` before the call that made it`
      const promised = promisedKeys.get(promise)
      if (promised && (RESULT_KEY.test(key) || promised.includes(key))) throw new TypeError(advice)
      if (/^\w{1,60}$/.test(key)) host.warn(`${advice}.`)
    },
  }))

  // Marks the promise of a workflow function, with the keys that its schema gives the result.
  function promising(promise, options) {
    promisedKeys.set(promise, Object.keys(options?.schema?.properties ?? {}))
    return promise
  }

  function kind(value) {
    if (value === null || value === undefined) return String(value)
    if (Array.isArray(value)) return 'an array'
    if (value instanceof Promise) return 'a promise'
    if (value instanceof Map) return 'a Map'
    if (value instanceof Set) return 'a Set'
    return typeof value === 'object' ? 'an object' : `a ${typeof value}`
  }

  const isOpaque = value => value instanceof Promise || value instanceof Map || value instanceof Set

  // JSON.stringify, but `replace(value, key, circular)` decides on all that JSON cannot carry.
  function serialize(root, replace) {
    const ancestors = []
    const outer = serializing
    serializing = true
    try {
      return stringify(root, function (key, value) {
        const type = typeof value
        if (type === 'function' || type === 'bigint' || type === 'symbol') return replace(value, key, false)
        if (type !== 'object' || value === null) return value
        while (ancestors.length && ancestors[ancestors.length - 1] !== this) ancestors.pop()
        if (ancestors.includes(value)) return replace(value, key, true)
        if (isOpaque(value) || value instanceof Error) value = replace(value, key, false)
        if (ancestors.push(value) > host.maxDepth) {
          throw new RangeError(`a value is nested more than ${host.maxDepth} levels deep`)
        }
        return value
      }) ?? 'null'
    } finally {
      serializing = outer
    }
  }

  function argument(root, call, role) {
    if (typeof root === 'string') return stringify(root)
    if (root === undefined) return 'null'
    return serialize(root, (value, key, circular) => {
      const where = `${key ? `\`${key}\` in ` : ''}the ${role} of ${call}()`
      if (circular) throw new TypeError(`${where} refers to itself, which JSON cannot carry`)
      if (value instanceof Promise) throw new TypeError(`${where} is a promise: add \`await\``)
      throw new TypeError(`${where} is ${value instanceof Error ? 'an Error' : kind(value)}, which JSON cannot carry`)
    })
  }

  const result = root => serialize(root, (value, key, circular) => {
    if (circular) return '[circular]'
    if (isOpaque(value)) {
      const fix = value instanceof Promise ? 'Add `await`' : 'Turn it into an array or an object'
      host.doubt(`The result holds ${kind(value)}, which JSON shows as {}. ${fix}.`)
    }
    return typeof value === 'bigint' ? `${value}n` : value
  })

  function show(root) {
    if (typeof root !== 'object' && typeof root !== 'function') return String(root)
    if (root instanceof Error || root instanceof RegExp) return String(root)
    return serialize(root, (value, key, circular) => {
      if (circular) return '[circular]'
      if (value instanceof Map || value instanceof Set) return [...value]
      if (value instanceof Promise) return '[promise]'
      return typeof value === 'function' ? '[function]' : `${String(value)}${typeof value === 'bigint' ? 'n' : ''}`
    })
  }

  function format([first = '', ...rest]) {
    const head = typeof first === 'string' && rest.length
      ? first.replace(/%[sdifoOj]/g, mark => (rest.length ? show(rest.shift()) : mark))
      : show(first)
    return [head, ...rest.map(show)].join(' ')
  }

  function describe(error) {
    try {
      if (error instanceof Error) return `${error.name}: ${error.message}`
      return `Error: ${typeof error?.message === 'string' ? error.message : show(error)}`
    } catch {
      return 'Error: the script threw a value that cannot be shown'
    }
  }

  // One line that Markdown shows as it was written. Code spans stay code, and nobody is mentioned.
  const escapeMarkdown = text => String(text).trim().replace(/\s+/g, ' ')
    .replace(
      /((?<!`)(`+)(?!`).+?(?<!`)\2(?!`))|(?<![\w`])(@[\w/-]+)(`*)|[\\`*[\]<~$]|&(?=#?\w+;)|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[#>+=|:-]|#$/g,
      (found, code, _, name, ticks) => code ?? (name ? `\`${name}\`${'\\`'.repeat(ticks.length)}` : `\\${found}`),
    )
    .replace(/^(\d+)([.)])(?= |$)/, '$1\\$2')

  return { argument, describe, escapeMarkdown, format, kind, promising, result, show }
})

// The globals of a workflow script, and the entries through which the sandbox drives it.
(function (host) {
  'use strict'
  // Taken now, as the script may replace any of them.
  const { Array, Error, Map, Promise, RangeError, String, TypeError } = globalThis
  const { parse, stringify } = JSON
  const evaluate = eval
  const enqueue = queueMicrotask
  const load = name => evaluate(host.source(name))
  const values = load('values')(host)
  load('realm')(host, load)

  const open = new Map()
  const refusals = new WeakMap()
  const unhandled = new Map()
  let script
  const LOST_OBJECT = '[object Object]'
  // The script's source, its args or an answer holds those words, as the diff of a bug may.
  let mayQuoteLostObject = false

  // The binding refuses a long string made with + or a template, which the engine keeps in pieces.
  const flat = Function.prototype.call.bind(Array.prototype.join)
  const stack = () => flat([new Error().stack], '')

  function report(kind, error, fallbackStack = '') {
    let ownStack = ''
    try {
      if (typeof error.stack === 'string') ownStack = error.stack
    } catch {}
    host.report(kind, stringify(values.describe(error)), stringify(ownStack + fallbackStack), refusals.get(error))
  }

  const caller = (name, subjectName, optionsName, sentAs = name) => (at, subject, options) =>
    new Promise((resolve, reject) => {
      const subjectJson = values.argument(subject, name, subjectName)
      if (typeof subject === 'string' && subject.includes(LOST_OBJECT)) {
        const say = mayQuoteLostObject ? host.warn : host.doubt
        say(`The ${subjectName} of ${name}() holds "[object Object]". Put an object in with JSON.stringify().`)
      }
      const optionsJson = values.argument(options, name, optionsName)
      open.set(host.request(sentAs, subjectJson, optionsJson, at), { resolve, reject, at })
    })

  function listOf(items, name) {
    if (items instanceof Promise) throw new TypeError(`${name}() got a promise, not an array: add \`await\``)
    if (typeof items !== 'object' || typeof items?.[Symbol.iterator] !== 'function') {
      throw new TypeError(`${name}() needs an array, but got ${values.kind(items)}`)
    }
    const list = Array.isArray(items) ? items : Iterator.from(items).take(host.maxItems + 1).toArray()
    if (list.length > host.maxItems) {
      throw new RangeError(`${name}() takes at most ${host.maxItems} items: split them into batches`)
    }
    return Array.from(list)
  }

  async function pipeline(at, items, ...stages) {
    const list = listOf(items, 'pipeline')
    stages.forEach((stage, index) => {
      if (typeof stage === 'function') return
      throw new TypeError(
        `stage ${index + 1} of pipeline() is ${values.kind(stage)}, not a function such as item => agent(...)`,
      )
    })
    return Promise.all(list.map(async (item, index) => {
      try {
        if (item instanceof Promise && (item = await item) === null) return null
        let value = item
        for (let next = 0; next < stages.length; next++) {
          value = await (0, stages[next])(value, item, index)
          if (value === null) break
        }
        return value
      } catch (error) {
        report('caught', error, at)
        return null
      }
    }))
  }

  async function parallel(at, thunks, options) {
    if (typeof (options ?? {}) !== 'object' || options instanceof Promise) {
      throw new TypeError('parallel() takes one array, as in parallel([a, b]), then options such as {concurrency: 4}')
    }
    const list = listOf(thunks, 'parallel')
    list.forEach((thunk, index) => {
      // `wanted && (() => ...)` leaves a gap.
      if (typeof thunk === 'function' || typeof thunk?.then === 'function' || (thunk ?? false) === false) return
      throw new TypeError(
        `item ${index + 1} of parallel() is ${values.kind(thunk)}, not a function such as () => agent(...)`,
      )
    })
    const concurrency = options?.concurrency ?? Infinity
    if (concurrency !== Infinity && !(Number.isInteger(concurrency) && concurrency > 0)) {
      throw new RangeError(`concurrency must be a whole number from 1, but is ${values.show(concurrency)}`)
    }
    const results = list.map(() => null)
    let next = 0
    async function lane() {
      while (next < list.length) {
        const index = next++
        const thunk = list[index]
        try {
          if (thunk) results[index] = await (typeof thunk === 'function' ? thunk() : thunk)
        } catch (error) {
          report('caught', error, at)
        }
      }
    }
    await Promise.all(Array.from({ length: Math.min(concurrency, list.length) }, lane))
    return results
  }

  const voter = caller('agent', 'prompt', 'options', 'voter')
  const MOST_VOTERS = 25
  const YES_OR_NO = {
    type: 'object',
    required: ['reason', 'verdict'],
    properties: { reason: { type: 'string' }, verdict: { type: 'boolean' } },
  }

  function briefsOf(voters) {
    const counted = Number.isInteger(voters) && voters > 0 && voters <= MOST_VOTERS
    const briefs = counted ? Array(voters).fill('') : Array.isArray(voters) ? [...voters] : []
    if (briefs.length && briefs.length <= MOST_VOTERS && briefs.every(brief => typeof brief === 'string')) return briefs
    throw new RangeError(`voters must be a number from 1 to ${MOST_VOTERS}, or a list with one text for each`)
  }

  function hasFixedValues(rule, root, depth = 0) {
    if (values.kind(rule) !== 'an object' || depth > 8) return false
    if (rule.enum || 'const' in rule || [rule.type].flat().every(kind => kind === 'boolean' || kind === 'null')) return true
    const target = typeof rule.$ref === 'string' ? rule.$ref.split('/').slice(1).reduce((node, step) => node?.[step], root) : null
    const isFixed = each => hasFixedValues(each, root, depth + 1)
    return (rule.anyOf ?? rule.oneOf ?? [null]).every(isFixed) || [...rule.allOf ?? [], target].some(isFixed)
  }

  // Voters never word a reason alike, so only the properties with a fixed set of values are compared.
  function comparedKeys(schema, by) {
    const properties = schema.properties ?? {}
    const keys = Object.keys(properties)
    // All voters agree on a constant, so it tells nothing.
    const decides = rule => hasFixedValues(rule, schema) && !('const' in rule) && rule.enum?.length !== 1
    if (by === null) return keys.filter(key => decides(properties[key]))
    if (keys.includes(by)) return [by]
    throw new TypeError(`by must name a property of the schema of vote(): ${keys.join(', ')}`)
  }

  const sortedKeys = (_, value) => values.kind(value) === 'an object'
    ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
    : value

  // Asks no more voters at a time than could make a majority of all, and none once that is settled.
  async function vote(at, prompt, given) {
    if (prompt instanceof Promise) throw new TypeError('the prompt of vote() is a promise: add `await`')
    if (typeof prompt !== 'string') throw new TypeError('the prompt of vote() must be text')
    if (values.kind(given ?? {}) !== 'an object') throw new TypeError('vote() takes options such as {voters: 3}')
    const { voters, by, ...options } = given ?? {}
    if (options.resume || options.operator) {
      throw new TypeError('voters must not share a conversation: give vote() fork, not resume or operator')
    }
    const briefs = briefsOf(voters ?? 3)
    const schema = options.schema ??= YES_OR_NO
    const keys = comparedKeys(schema, by ?? null)
    const choice = answer =>
      stringify(keys.length && values.kind(answer) === 'an object' ? keys.map(key => answer[key]) : answer, sortedKeys)
    const ask = number => voter(at, briefs[number] ? `${prompt}\n\n${briefs[number]}` : prompt, {
      ...options,
      ...(options.label && briefs.length > 1 ? { label: `${options.label} #${number + 1}` } : {}),
    })
    const majority = Math.floor(briefs.length / 2) + 1
    const votes = []
    let asked = 0
    let leading = []
    for (let wanted = majority; wanted > 0 && wanted <= briefs.length - asked; wanted = majority - leading.length) {
      const endings = await Promise.allSettled(Array.from({ length: wanted }, () => ask(asked++)))
      const refused = endings.find(ending => ending.status === 'rejected')
      if (refused) throw refused.reason
      votes.push(...endings.map(ending => ending.value).filter(answer => answer !== null))
      for (const camp of Map.groupBy(votes, choice).values()) if (camp.length > leading.length) leading = camp
    }
    const answer = leading.length >= majority ? leading[0] : null
    return { answer, agreed: leading.length, votes, failed: asked - votes.length }
  }

  class WorkflowBudgetExceededError extends Error {}

  function phase(title, work) {
    // Ignoring it would drop that work and still complete.
    if (typeof work === 'function') {
      throw new TypeError('phase() runs no function: call phase(title), then do its work on the next lines')
    }
    host.say('phase', stringify(values.show(title)))
  }

  const log = (...parts) => void host.say('log', stringify(values.format(parts)))
  const usage = () => parse(host.usage())
  const console = { assert: (holds, ...parts) => (holds ? undefined : log('Assertion failed:', ...parts)) }
  for (const name of ['log', 'info', 'warn', 'error', 'debug', 'trace', 'dir', 'table', 'group']) console[name] = log
  for (const name of ['groupEnd', 'time', 'timeEnd']) console[name] = () => {}

  const located = {
    ...Object.fromEntries(Object.entries(host.functions).map(([name, subject]) => [name, caller(name, subject, 'options')])),
    vote,
    workflow: caller('workflow', 'name', 'args'),
    pipeline,
    parallel,
  }
  // The engine places a call at its last argument, which may be many lines down. So the place is
  // taken when the script reads the function's name.
  for (const [name, call] of Object.entries(located)) {
    Object.defineProperty(globalThis, name, {
      get() {
        const at = stack()
        return (...parts) => values.promising(call(at, ...parts), parts[1])
      },
      set: value => Object.defineProperty(globalThis, name, { value, writable: true }),
      configurable: true,
    })
  }

  Object.assign(globalThis, {
    print: log,
    escapeMarkdown: values.escapeMarkdown,
    phase, log, console, usage, WorkflowBudgetExceededError,
    queueMicrotask: callback => enqueue(async () => callback()),
  })

  const entries = {
    runningLine: () => Number(/\(<input>:(\d{1,5}):/.exec(stack())?.[1]),
    compile(sourceJson) {
      const source = parse(sourceJson)
      mayQuoteLostObject ||= source.includes(LOST_OBJECT)
      try {
        evaluate(source)
      } catch (thrown) {
        delete globalThis.$script
        if (typeof thrown !== 'function') return stringify([values.describe(thrown), thrown?.stack ?? ''])
        script = thrown
      }
      const text = `${script}`
      if (source.length - source.indexOf('async') === text.length) return 'null'
      const position = `  at <input>:${text.split('\n').length}:1`
      return stringify(["SyntaxError: this line has a '}' that closes nothing", position])
    },
    async start(json) {
      const [args, total] = parse(json)
      mayQuoteLostObject ||= json.includes(LOST_OBJECT)
      const spent = () => usage().output
      const remaining = () => (total === null ? Infinity : Math.max(total - spent(), 0))
      // Unset args are undefined, so that defaults apply as in `const { files = [] } = args ?? {}`.
      Object.assign(globalThis, { args: args ?? undefined, budget: Object.freeze({ total, spent, remaining }) })
      try {
        host.returned(values.result(await script()))
      } catch (error) {
        report('failed', error)
      }
    },
    settle(request, refused, json) {
      const { resolve, reject, at } = open.get(request)
      open.delete(request)
      mayQuoteLostObject ||= json.includes(LOST_OBJECT)
      if (!refused) return resolve(parse(json))
      const [name, message] = parse(json)
      const error = new ({ TypeError, RangeError, WorkflowBudgetExceededError }[name] ?? Error)(message)
      Object.defineProperties(error, { name: { value: name, writable: true }, stack: { value: at, writable: true } })
      refusals.set(error, request)
      reject(error)
    },
    trackRejection(promise, reason, handled) {
      if (handled) unhandled.delete(promise)
      else unhandled.set(promise, reason)
    },
    // Only once the script can go no further: until then it may still await a promise that it holds.
    flush() {
      for (const reason of new Set(unhandled.values())) report('unhandled', reason)
      unhandled.clear()
    },
  }
  return name => entries[name]
})

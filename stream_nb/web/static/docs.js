// Shows openapi.json as a page.

import { byId, html } from "./dom.js";

const { info, paths, components } = await (await fetch("openapi.json")).json();

const prose = (text = "") =>
  text.split("\n\n").map((part) =>
    html(
      "p",
      {},
      part.split("`").map((run, at) => (at % 2 ? html("code", {}, run) : run)),
    ),
  );
const table = (rows) =>
  html(
    "table",
    {},
    rows.map((cells) =>
      html(
        "tr",
        {},
        cells.map((cell) => html("td", {}, cell)),
      ),
    ),
  );
const schemaOf = (holder) => holder.content["application/json"].schema;

const named = (name, required) => [name, required && [" ", html("span.tag", {}, "required")]];

function typeOf(schema) {
  const name = schema.$ref?.split("/").at(-1);
  if (name) return html("a", { href: `#${name}` }, name);
  if (schema.anyOf) return schema.anyOf.map((option, index) => [index > 0 && " | ", typeOf(option)]);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.prefixItems) return ["[", schema.prefixItems.map((item, index) => [index > 0 && ", ", typeOf(item)]), "]"];
  if (schema.items) return ["[", typeOf(schema.items), "]"];
  if (schema.additionalProperties) return ["{name: ", typeOf(schema.additionalProperties), "}"];
  return schema.type ?? "any";
}

function operation(path, method, { description, parameters = [], requestBody, responses }) {
  const example = requestBody?.content["application/json"].example;
  const query = parameters.filter((parameter) => parameter.required).map(({ name }) => `${name}=${name.toUpperCase()}`);
  const url = new URL(`.${path}${query.length ? "?" : ""}${query.join("&")}`, location.href);
  return html(
    "section.panel",
    {},
    html("h2", {}, html("span.tag", {}, method.toUpperCase()), ` ${path}`),
    prose(description),
    table([
      ...parameters.map(({ name, required, schema, description }) => {
        return [named(`?${name}`, required), typeOf(schema), prose(description)];
      }),
      ...(requestBody ? [["body", typeOf(schemaOf(requestBody))]] : []),
      ["answer", typeOf(schemaOf(responses[200]))],
    ]),
    html(
      "pre",
      {},
      `curl '${url}' -H "Authorization: Bearer $STREAM_NB_TOKEN"`,
      example && ` --json '${JSON.stringify(example)}'`,
    ),
  );
}

function shape(name, { description, properties = {}, required = [] }) {
  const fields = Object.entries(properties).map(([field, schema]) => {
    return [named(field, required.includes(field)), typeOf(schema), prose(schema.description)];
  });
  return html("section.panel", { id: name }, html("h2", {}, name), prose(description), table(fields));
}

const operations = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map((pair) => [path, ...pair]),
);
const errors = Object.entries(operations[0][2].responses).filter(([status]) => status !== "200");
byId("reference").append(
  html(
    "section.panel",
    {},
    html("h2", {}, `HTTP API ${info.version}`),
    prose(`${info.description} Where the server has a token, send \`Authorization: Bearer TOKEN\`.`),
    prose('An error is `{"error": "the cause; the remedy"}`, with one of these statuses:'),
    table(errors.map(([status, { description }]) => [status, prose(description)])),
  ),
  ...operations.map((parts) => operation(...parts)),
  ...Object.entries(components.schemas).map((pair) => shape(...pair)),
);

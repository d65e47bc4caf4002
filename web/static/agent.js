// An agent's page: the first message of a conversation, which then opens.

import { composer, post } from "./composer.js";

composer(async (form) => location.assign((await post(form)).url));
